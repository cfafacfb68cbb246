"""What a delivery thread needs from a place that takes messages, such as a URL or the message bus."""

from __future__ import annotations

from typing import Protocol


class Receiver(Protocol):
    identity: bytes  # tells it from other receivers; only its salted hash is stored
    name: str  # safe to log

    def deliver(self, body: str) -> None:
        """Return once the receiver has the message, else raise a FeedError. Never blocks for long."""

    def hang_up(self) -> None:
        """Close the connection; the next delivery opens a new one. Safe while a delivery runs, which may then fail."""
