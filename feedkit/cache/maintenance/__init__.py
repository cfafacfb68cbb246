"""Work on a whole cache: copying it, and looking for damage."""
