"""Makes the downloads whose unpacking needs much memory take turns. Runs on a worker thread.

A download takes its turn only once it has all its bytes on disk, so a slow server never keeps another download waiting.
"""

from __future__ import annotations

import threading
from collections.abc import Callable

from feedkit._util.fork import PerProcess

AT_ONCE = 2  # in one process
CHECK_SECONDS = 0.05

_free_turns = PerProcess(lambda: threading.Semaphore(AT_ONCE))


class Turn:
    """One download's turn. `checkpoint` raises if the download is cancelled."""

    def __init__(self, checkpoint: Callable[[], None]) -> None:
        self._checkpoint = checkpoint
        self._is_taken = False

    def take(self) -> None:
        """Wait for the turn, unless this download has it already."""
        self._checkpoint()
        while not self._is_taken:
            self._is_taken = _free_turns.get().acquire(timeout=CHECK_SECONDS)
            self._checkpoint()

    def give_back(self) -> None:
        if self._is_taken:
            self._is_taken = False
            _free_turns.get().release()
