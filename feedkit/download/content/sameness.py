"""Tells whether a download with other bytes is still the same feed as a stored file. Runs on a worker thread."""

from __future__ import annotations

from collections.abc import Callable
from typing import BinaryIO

from feedkit.download.content.noise import same_but_for_noise
from feedkit.settings.feed import Settings


def is_same_feed(new: BinaryIO, stored: BinaryIO, settings: Settings, checkpoint: Callable[[], None]) -> bool:
    """`checkpoint` raises if the download has been cancelled."""
    checkpoint()
    return settings.ignore is not None and same_but_for_noise(new, stored, settings.ignore)
