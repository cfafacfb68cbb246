"""Reading stored versions: as bytes, as records, and as changes."""
