"""The actor and its parts. Start with actor.py."""
