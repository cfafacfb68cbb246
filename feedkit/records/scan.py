"""One fast pass over all of a feed: its syntax, runs of NULs, and signs of PHP diagnostics.

`scan` runs on the calling thread. `TransferScan` scans a feed while it arrives, on a thread of its own if the feed must
be parsed or decoded.
"""

from __future__ import annotations

import itertools
import queue
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future

import attrs

from feedkit._util.threads import daemon_thread
from feedkit.records import diagnostics, json_feeds, xml_feeds
from feedkit.records.formats import Syntax, syntax_of
from feedkit.records.shape import ParseResult
from feedkit.records.text import CHUNK, HEAD, from_first_data, narrowed, wide_codec

NUL_RUN = bytes(32)  # fewer are taken for the padding of a cell
_SEAM = 64  # bytes on each side of a chunk's edge that are searched together


@attrs.define
class ScanResult:
    syntax: Syntax = "text"
    parsed: ParseResult = attrs.Factory(ParseResult)
    has_nul_run: bool = False
    may_have_diagnostics: bool = False


def scan(raw_chunks: Iterable[bytes]) -> ScanResult:
    """Raises InvalidContent past one of the limits. The first chunk must be large, or be the whole feed."""
    result = ScanResult()
    raw_rest = iter(raw_chunks)
    raw_first = next(raw_rest, b"")
    chunks = from_first_data(map(_Search(result).note, narrowed(itertools.chain([raw_first], raw_rest))))
    first = next(chunks, b"")
    result.syntax = syntax_of(first)
    if result.syntax == "opaque":
        return ScanResult("opaque")
    if result.syntax == "xml":
        result.parsed = xml_feeds.parse(first, chunks, is_utf8=wide_codec(raw_first) is not None)
    elif result.syntax == "json":
        result.parsed = json_feeds.parse(first, chunks)
        result.may_have_diagnostics |= not result.parsed.parses
    deque(chunks, maxlen=0)  # search what no parser has read
    return result


class _Search:
    """Looks for runs of NULs and signs of diagnostics."""

    def __init__(self, result: ScanResult) -> None:
        self.result = result
        self._before = b""

    def note(self, chunk: bytes) -> bytes:
        """Note in `result` what the next chunk holds, and pass it on."""
        result = self.result
        for data in self._before + chunk[:_SEAM], chunk:
            if b"\0" in data and NUL_RUN in data:  # the first test is much faster
                result.has_nul_run = True
            # In JSON, a diagnostic outside the strings is a syntax error, so the parser does this search.
            if result.syntax != "json" and not result.may_have_diagnostics:
                result.may_have_diagnostics = diagnostics.may_be_in(data)
        self._before = (self._before + chunk[-_SEAM:])[-_SEAM:]
        return chunk


def _needs_only_a_search(raw_first: bytes) -> bool:
    """Whether the first chunk shows the feed to be a table or a list, and in an encoding that keeps ASCII."""
    if wide_codec(raw_first):
        return False
    first = next(from_first_data(narrowed([raw_first])), b"")
    return len(first) > HEAD and syntax_of(first) == "text"


class TransferScan:
    """One thread calls `add` with each chunk and then `result`, and in any case `close`."""

    def __init__(self) -> None:
        self._gathered: list[bytes] = []
        self._gathered_size = 0
        self._thread: _ScanThread | None = None
        self._search: _Search | None = None  # for a table or a list, which needs no thread
        self._is_closed = False

    def add(self, chunk: bytes) -> None:
        """Raises InvalidContent as soon as the scan has met a limit."""
        if self._is_closed:
            return
        if self._search:
            self._search.note(chunk)
            return
        if self._thread and self._thread.result.done():
            self._thread.result.result()
        self._gathered.append(chunk)
        self._gathered_size += len(chunk)
        if self._gathered_size >= (CHUNK // 2 if self._thread else CHUNK):
            self._hand_over()

    def result(self) -> ScanResult | None:
        """None if the feed was too small to be worth it, or no thread could be started."""
        if self._search:
            return self._search.result
        if not self._thread:
            return None
        if self._gathered_size:
            self._hand_over()
        self.close()
        return self._thread.result.result()

    def close(self) -> None:
        if self._thread and not self._is_closed:
            self._thread.finish()
        self._is_closed = True
        self._gathered, self._gathered_size = [], 0

    def _hand_over(self) -> None:
        chunk = b"".join(self._gathered)
        self._gathered, self._gathered_size = [], 0
        if not self._thread:
            if _needs_only_a_search(chunk):
                self._search = _Search(ScanResult())
                self._search.note(chunk)
                return
            try:
                self._thread = _ScanThread()
            except RuntimeError:  # at interpreter exit
                self.close()
                return
        self._thread.chunks.put(chunk)


class _ScanThread:
    """Runs `scan` on the chunks that it is given. It starts at once."""

    def __init__(self) -> None:
        self.chunks: queue.Queue[bytes] = queue.Queue(maxsize=8)  # an empty one ends the scan
        self.result: Future[ScanResult] = Future()
        self._thread = daemon_thread(self._run, "scan")
        self._thread.start()

    def finish(self) -> None:
        self.chunks.put(b"")
        self._thread.join()

    def _run(self) -> None:
        chunks = iter(self.chunks.get, b"")
        try:
            self.result.set_result(scan(chunks))
        except BaseException as error:
            self.result.set_exception(error)
        deque(chunks, maxlen=0)  # so that `add` never blocks
