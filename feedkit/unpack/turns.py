"""Makes the downloads whose unpacking or comparing needs much memory take turns.

A worker thread takes and gives back a turn. It takes one only once it has all its bytes on disk, so a slow server never
keeps another download waiting.

Each turn comes with a thread that does the decompressing. glibc keeps freed memory for the thread that used it, so if
the workers did that themselves, each would in the end keep a dictionary of up to 32 MiB.
"""

from __future__ import annotations

import queue
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial

from feedkit._util.fork import PerProcess
from feedkit._util.threads import CHECK_SECONDS, Checkpoint, daemon_thread
from feedkit.unpack.streams import Chunks

AT_ONCE = 2  # in one process


class _DecompressingThread:
    """Decompresses for the worker that holds this turn. It starts on first use, and lasts as long as the process."""

    def __init__(self) -> None:
        self._tasks: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._is_running = False

    def next_chunk(self, stream: Chunks) -> bytes | None:
        if not self._is_running:
            try:
                daemon_thread(self._work, "decompressor").start()
            except RuntimeError:  # no new threads at interpreter exit
                return next(stream, None)
            self._is_running = True
        chunk: Future[bytes | None] = Future()
        self._tasks.put(partial(_advance, stream, chunk))
        return chunk.result()

    def _work(self) -> None:
        while True:
            self._tasks.get()()


def _advance(stream: Chunks, chunk: Future[bytes | None]) -> None:
    try:
        chunk.set_result(next(stream, None))
    except BaseException as error:
        error.__context__ = None
        chunk.set_exception(error.with_traceback(None))  # its frames hold the dictionary


def _new_turns() -> queue.Queue[_DecompressingThread]:
    turns: queue.Queue[_DecompressingThread] = queue.Queue()  # a SimpleQueue may overrun a timeout; see engine/inbox.py
    for _ in range(AT_ONCE):
        turns.put(_DecompressingThread())
    return turns


_free_turns = PerProcess(_new_turns)


class Turn:
    """One download's turn. `checkpoint` raises if the download is cancelled."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        self._thread: _DecompressingThread | None = None

    def take(self) -> None:
        """Wait for the turn, unless this download has it already."""
        self._checkpoint()
        while not self._thread:
            with suppress(queue.Empty):
                self._thread = _free_turns.get().get(timeout=CHECK_SECONDS)
            self._checkpoint()

    def run(self, stream: Chunks) -> Chunks:
        """Take the turn, and yield the chunks of a stream that decompresses a file on disk."""
        self.take()
        assert self._thread
        yield from iter(partial(self._thread.next_chunk, stream), None)

    def give_back(self) -> None:
        if self._thread:
            _free_turns.get().put(self._thread)
        self._thread = None
