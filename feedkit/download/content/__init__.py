"""Unpacks and checks the bytes that a source delivers, on a worker thread."""
