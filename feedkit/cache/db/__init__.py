"""The two databases that can hold the catalog."""
