"""Helpers that know nothing of feeds."""
