"""Tells URLs and the message bus how downloads ended."""
