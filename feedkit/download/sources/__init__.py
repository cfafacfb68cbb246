"""The sources, one for each protocol, which fetch a feed's bytes on a worker thread."""
