"""Support for forking servers, for any thread: values that a child does not inherit, and a test for uWSGI's master."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")

# A child keeps its parent's objects alive and untouched: collecting one could close what the parent uses.
_inherited: list[object] = []


class PerProcess(Generic[T]):
    """A value made on first use in each process. It takes no lock, since a child may inherit one held.

    uWSGI runs no fork hooks, so the pid is compared at each use. Two threads may both call `make`, and one
    result is dropped: it must open and start nothing.
    """

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._values: dict[int, T] = {}

    def get(self) -> T:
        pid = os.getpid()
        value = self._values.get(pid)
        if value is None:
            _inherited.extend(self._values.pop(old, None) for old in list(self._values) if old != pid)
            value = self._values.setdefault(pid, self._make())
        return value

    def peek(self) -> T | None:
        """This process's value, if it has one."""
        return self._values.get(os.getpid())

    def take(self) -> T | None:
        """Remove this process's value, so that the next `get` makes a new one."""
        return self._values.pop(os.getpid(), None)


def in_uwsgi_master() -> bool:
    """A uWSGI master forks without warning, and its workers hang if a thread was busy at that moment."""
    uwsgi = sys.modules.get("uwsgi")
    return uwsgi is not None and hasattr(uwsgi, "worker_id") and not uwsgi.worker_id() and not uwsgi.mule_id()
