"""Measures how long a passing fault on our side has lasted. An executor's threads share one."""

from __future__ import annotations

import math
import time

from feedkit import policy


class FaultTimer:
    def __init__(self) -> None:
        self._began = self._last_failure = self.last_success = -math.inf

    def note_success(self) -> None:
        self.last_success = time.monotonic()

    def note_failure(self) -> bool:
        """Returns whether the fault is still worth waiting out."""
        now = time.monotonic()
        is_new_fault = self.last_success > self._last_failure or now - self._last_failure > policy.LONGEST_FAULT
        if is_new_fault:
            self._began = now
        self._last_failure = now
        return now - self._began < policy.LONGEST_FAULT
