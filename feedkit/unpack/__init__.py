"""Unpacks the bytes that a source delivers, on a worker thread. Start with unpack.py."""
