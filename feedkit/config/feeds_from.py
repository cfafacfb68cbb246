"""Keeps the feeds of `feeds_from` up to date: those of a table, or of a function. Runs on the caller's thread.

If they can't be read again, the last good ones stay.
"""

from __future__ import annotations

import logging
import math
import os
import re
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from feedkit._util.fork import PerProcess
from feedkit._util.lazy import load
from feedkit.cache.files.objects import stamp
from feedkit.config.table_rows import FeedRow, FeedTable
from feedkit.errors import ConfigError, SourceUnavailable
from feedkit.settings import values
from feedkit.settings.feed import checked

CALL_EVERY, CALL_AFTER_FAILURE = 60, 5  # seconds
# For so many seconds after its last change, a file that has lost its end counts as half written.
SETTLE, SETTLE_IF_CUT_IN_A_ROW = 3, 300

log = logging.getLogger("feedkit")


class TableFile:
    """Safe from any thread."""

    def __init__(self, path: str) -> None:
        self._path, self.name = path, os.path.basename(path)
        self._lock = PerProcess(threading.RLock)
        self._stamp: str | None = None
        self._failed_stamp: str | None = None
        self._table: FeedTable | None = None
        self._settled: tuple[float, FeedTable] | None = None  # takes the table's place at that time

    def feeds(self) -> Mapping[str, FeedRow]:
        return self.table().rows

    def table(self) -> FeedTable:
        """Raises ConfigError if it has never been read."""
        with self._lock.get():
            try:
                seen = stamp(self._path)
            except OSError as error:
                seen = str(error.errno)
            if seen != self._stamp or self._table is None:
                self._read_again(seen)
            if self._settled and time.time() >= self._settled[0]:
                self._table, self._settled = self._settled[1], None
            assert self._table
            return self._table

    def _read_again(self, seen: str) -> None:
        load("feedkit.config.table")
        from feedkit.config.table import read_table

        last = self._table
        try:
            with open(self._path, "rb") as file:
                table, changed_at = read_table(file), os.fstat(file.fileno()).st_mtime
        except (OSError, ConfigError) as cause:
            error = cause if isinstance(cause, ConfigError) else ConfigError(f"it cannot be read ({cause.strerror})")
            error = error.replace(finding=f"feeds_from {self._path!r}: {error.finding}")
            if last is None:
                raise error from None
            if seen != self._failed_stamp:
                log.warning("%s", error.with_advice("going on with its feeds as they were"))
            self._failed_stamp = seen
            if isinstance(cause, OSError):  # it may pass although the file stays the same
                return
        else:
            self._table, self._settled = table, None
            if last and (lost := _lost_end(last, table)):
                is_cut_in_a_row = last.ends_in_line_break and not table.ends_in_line_break
                wait = SETTLE_IF_CUT_IN_A_ROW if is_cut_in_a_row or not table.rows else SETTLE
                self._table = FeedTable(table.rows | lost, table.rows_without_id, last.ends_in_line_break)
                self._settled = min(changed_at, time.time()) + wait, table
        self._stamp = seen


def _lost_end(last: FeedTable, new: FeedTable) -> dict[str, FeedRow]:
    """The last table's rows that the new one may lack only because it is still being written."""
    lost: dict[str, FeedRow] = {}
    if last.rows and next(reversed(last.rows)) not in new.rows:
        lost = {feed_id: row for feed_id, row in last.rows.items() if feed_id not in new.rows}
    end_id = next(reversed(new.rows), "")
    if last.ends_in_line_break and not new.ends_in_line_break and (before := last.rows.get(end_id)):
        now = new.rows[end_id]
        if now.problem or all(before.cells.get(key, "").startswith(text) for key, text in now.cells.items()):
            lost[end_id] = before
    return lost


class FeedsFunction:
    """Safe from any thread. While one thread calls the function again, the others get its last answer."""

    def __init__(self, function: Callable[[], object]) -> None:
        self._function = function
        self._lock = PerProcess(threading.RLock)
        self._feeds: Mapping[Any, Any] | None = None
        self._due_at = -math.inf
        self._failure = ""

    def feeds(self) -> Mapping[Any, Any]:
        """Raises SourceUnavailable if it has never answered."""
        lock = self._lock.get()
        if (self._feeds is None or time.monotonic() >= self._due_at) and lock.acquire(blocking=self._feeds is None):
            try:
                if time.monotonic() >= self._due_at:
                    self._call()
            finally:
                lock.release()
        if self._feeds is None:
            raise SourceUnavailable(
                self._failure, advice="the DEBUG log has the traceback", own_fault=True, transient=True
            )
        return self._feeds

    def _call(self) -> None:
        try:
            if not isinstance(found := self._function(), Mapping):
                raise TypeError("it must return a mapping from feed id to settings")
            self._feeds, self._due_at = dict(found), time.monotonic() + CALL_EVERY
        except Exception as error:  # its text may hold a database's password
            log.debug("the function in `feeds_from` raised", exc_info=True)
            self._failure = f"the function in `feeds_from` gave no mapping of feeds ({type(error).__name__})"
            self._due_at = time.monotonic() + CALL_AFTER_FAILURE
            if self._feeds is not None:
                log.warning("%s; going on with its feeds as they were", self._failure)


def table_or_function(value: object, base: Path) -> TableFile | FeedsFunction | None:
    """For the manager's argument. It reads no file and calls no function."""
    if value is None:
        return None
    is_name = (
        isinstance(value, str) and re.fullmatch(r"[\w.]+:[\w.]+", value) and not re.search(r"\.(csv|xlsx)$", value)
    )
    if is_name or callable(value):
        return FeedsFunction(checked("feeds_from", lambda: values.function_or_its_name(value, base)))
    return TableFile(checked("feeds_from", lambda: values.path(value, base)))
