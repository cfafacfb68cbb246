"""The files in the cache folder."""
