"""Tries a download without storing it, and tells what came."""
