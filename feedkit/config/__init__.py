"""Finds the settings for a feed id."""
