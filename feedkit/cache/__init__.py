"""All that is stored: the catalog, and the files that it names."""
