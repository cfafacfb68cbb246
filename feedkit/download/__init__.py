"""What a worker thread does for one feed. Start with attempt.py."""
