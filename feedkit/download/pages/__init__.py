"""Makes one feed of several pages. walk.py fetches them, and join.py writes their records as one file."""
