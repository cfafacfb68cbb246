"""Checked values for feeds and for the services beside them."""
