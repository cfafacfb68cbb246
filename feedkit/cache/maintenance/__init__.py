"""Work on a whole cache: packing it, copying it, and looking for damage."""
