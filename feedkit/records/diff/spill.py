"""Keeps and sorts more items than fit into memory. Runs on the calling thread.

The files are in the system's temporary folder and have no name, so they vanish also if the process is killed.
"""

from __future__ import annotations

import heapq
import marshal
import tempfile
from collections.abc import Iterable, Iterator
from typing import Any, Generic, TypeVar, cast

from feedkit.records.text import Checkpoint

T = TypeVar("T", bound=tuple[Any, ...])

MEMORY = 40_000_000  # bytes that one collection of records may take before it goes to disk
ITEM_OVERHEAD = 200  # bytes that Python needs for an item, apart from its text
_BLOCK = 32_000  # bytes of each sorted run that are in memory during the merge
_LARGE_PAYLOAD = 32_000  # bytes above which a payload waits on disk until its item's turn
_SMALL_FILE = 1_000_000  # bytes that stay in memory, so that a small diff needs no disk


class BlockFile:
    """Lists of plain values, written one after the other. Close it when you are done."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_SMALL_FILE)  # noqa: SIM115
        self.end = 0

    def append(self, block: list[Any]) -> None:
        data = marshal.dumps(block, 2)  # later versions spend time on looking for shared values
        self._file.seek(self.end)
        self.end += self._file.write(len(data).to_bytes(8, "big") + data)

    def blocks(self, start: int, end: int) -> Iterator[list[Any]]:
        """Those that were appended while `self.end` went from `start` to `end`."""
        while start < end:
            self._file.seek(start)
            size = int.from_bytes(self._file.read(8), "big")
            start += 8 + size
            yield marshal.loads(self._file.read(size))

    def close(self) -> None:
        self._file.close()


class Sorter(Generic[T]):
    """An external merge sort of tuples of plain values. Close it when you are done.

    A tuple's last value is its payload, as bytes. The values before it must be short, and differ between any two items.
    The merge has an item of each run in memory, so a large payload is stored apart, and the item has only its place.
    """

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        self._items: list[tuple[Any, ...]] = []
        self._size = 0
        self._file = BlockFile()
        self._runs: list[tuple[int, int]] = []  # where each begins and ends in the file

    def add(self, item: T, size: int) -> None:
        """`size` is the length of the item's texts."""
        if len(item[-1]) > _LARGE_PAYLOAD:
            start = self._file.end
            self._file.append([item[-1]])
            self._items.append((*item[:-1], (start, self._file.end)))
            size -= len(item[-1])
        else:
            self._items.append(item)
        self._size += size + ITEM_OVERHEAD
        if self._size > MEMORY:
            self._write_run()

    def sorted(self) -> Iterator[T]:
        for item in self._merged():
            if isinstance(place := item[-1], tuple):
                self._checkpoint()
                [[payload]] = self._file.blocks(*place)
                item = (*item[:-1], payload)
            yield cast("T", item)

    def close(self) -> None:
        self._items = []
        self._file.close()

    def _merged(self) -> Iterable[tuple[Any, ...]]:
        if not self._runs:
            self._items.sort()
            return self._items
        self._write_run()
        return heapq.merge(*(self._read_run(start, end) for start, end in self._runs))

    def _write_run(self) -> None:
        self._items.sort()
        start = self._file.end
        per_block = 1 + len(self._items) * _BLOCK // (self._size + 1)
        for index in range(0, len(self._items), per_block):
            self._file.append(self._items[index : index + per_block])
        self._runs.append((start, self._file.end))
        self._items, self._size = [], 0

    def _read_run(self, start: int, end: int) -> Iterator[tuple[Any, ...]]:
        for block in self._file.blocks(start, end):
            self._checkpoint()
            yield from block
