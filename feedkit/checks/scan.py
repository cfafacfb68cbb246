"""One fast pass over all bytes of a feed: whether they are UTF-8, runs of NULs, signs of PHP's warnings, XML's syntax.

`scan` runs on the calling thread. `TransferScan` scans a feed while it arrives, on a thread of its own if the feed must
be parsed or is UTF-16.
"""

from __future__ import annotations

import codecs
import itertools
import queue
import re
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress

import attrs

from feedkit._util.search import contains
from feedkit._util.threads import daemon_thread
from feedkit.checks import diagnostics
from feedkit.records import limits
from feedkit.records.detect import Syntax, syntax_of_head
from feedkit.records.formats import xml_parser
from feedkit.records.limits import PastLimit
from feedkit.records.text import BLANK, BLOCK, TextBuffer, narrowed, wide_codec
from feedkit.unpack.streams import CHUNK

NUL_RUN = bytes(32)  # fewer are taken for the padding of a cell
MOST_XML_NAMES = 100_000  # different names of elements and attributes, all of which libxml2 keeps
_SEAM = 64  # bytes on each side of a chunk's edge that are searched together
_DECLARED_WIDE = re.compile(rb"""\s*<\?xml[^>]{0,100}encoding\s*=\s*["'](?:utf-?(?:16|32)|ucs|unicode)""", re.I)


@attrs.define
class ScanResult:
    syntax: Syntax = "text"
    is_utf8: bool | None = True  # also true for UTF-16 and UTF-32; None for XML
    has_nul_run: bool = False
    may_have_diagnostics: bool = False
    repeats_first_line: bool = False  # or its start, if it is long
    xml_parses: bool = True
    xml_error_line: int | None = None  # blank lines at the start are not counted
    xml_is_cut: bool = False


def scan(raw_chunks: Iterable[bytes]) -> ScanResult:
    """Raises PastLimit. The first chunk must be large, or be the whole feed."""
    search, raw_rest = _Search(), iter(raw_chunks)
    raw_first = next(raw_rest, b"")
    buffer = TextBuffer(map(search.note, narrowed(itertools.chain([raw_first], raw_rest)))).from_first_data()
    head = buffer.peek(BLOCK)
    if (syntax := syntax_of_head(head)) == "opaque":
        return ScanResult("opaque")
    chunks = buffer.rest()
    if syntax == "xml":
        search.result.is_utf8 = None  # the parser decodes it
        _parse_xml(head, chunks, wide_codec(raw_first) is not None, search.result)
    deque(chunks, maxlen=0)  # search what no parser has read
    return search.finish(syntax)


class _Search:
    def __init__(self) -> None:
        self.result = ScanResult()
        self._before = self._first_line = b""
        self._decoder = codecs.getincrementaldecoder("utf-8")()

    def note(self, chunk: bytes) -> bytes:
        """Note in `result` what the next chunk holds, and pass it on."""
        result = self.result
        for data in self._before + chunk[:_SEAM], chunk:
            if b"\0" in data and NUL_RUN in data:  # the first test is much faster
                result.has_nul_run = True
            result.may_have_diagnostics = result.may_have_diagnostics or diagnostics.may_be_in(data)
        self._look_for_first_line(chunk)
        self._before = (self._before + chunk[-_SEAM:])[-_SEAM:]
        self._decode(chunk)
        return chunk

    def _look_for_first_line(self, chunk: bytes) -> None:
        if not self._first_line:
            start = chunk.removeprefix(codecs.BOM_UTF8).lstrip()
            self._first_line, chunk = b"".join(start[:_SEAM].splitlines(keepends=True)[:1]), start[1:]
        if self._first_line and contains(chunk, self._first_line):
            self.result.repeats_first_line = True

    def _decode(self, chunk: bytes, is_last: bool = False) -> None:
        try:
            if self.result.is_utf8:
                self._decoder.decode(chunk, is_last)
        except UnicodeError:
            self.result.is_utf8 = False

    def finish(self, syntax: Syntax) -> ScanResult:
        self._decode(b"", is_last=True)
        self.result.syntax = syntax
        return self.result


class _NoTree:
    """A parser target without handlers, so that libxml2 only checks the syntax."""

    def close(self) -> None:
        pass


class _ChunkFile:
    """Hands chunks to lxml, which keeps what it gets beyond the size that it asked for."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        chunks = itertools.chain([next(chunks).lstrip(BLANK)], chunks)
        self._pieces = (chunk[start : start + BLOCK] for chunk in chunks for start in range(0, len(chunk), BLOCK))
        self._names_before = xml_parser.etree().memory_debugger.dict_size()

    def read(self, size: int) -> bytes:
        if xml_parser.etree().memory_debugger.dict_size() - self._names_before > MOST_XML_NAMES:
            raise PastLimit(f"the XML has more than {MOST_XML_NAMES:,} different names")
        return next(self._pieces, b"")


def _parse_xml(head: bytes, chunks: Iterator[bytes], was_wide: bool, result: ScanResult) -> None:
    """Check the syntax, at least up to the first error.

    libxml2 gets a file-like object to read from. Given chunks through `feed()`, it would limit neither the depth nor
    what it buffers.
    """
    if len(head) == BLOCK and xml_parser.root_of(head) is None:  # libxml2 would keep a DTD of any size
        raise PastLimit(f"the XML has no root element in its first {BLOCK // 1024} KiB")
    etree, encoding = xml_parser.etree(), "utf-8" if was_wide or _DECLARED_WIDE.match(head) else None
    parser = etree.XMLParser(target=_NoTree(), encoding=encoding, **xml_parser.ONLY_ELEMENTS)
    with suppress(etree.XMLSyntaxError):
        etree.parse(_ChunkFile(chunks), parser)
    for error in list(parser.error_log.filter_from_fatals())[:1]:
        if "Excessive depth" in error.message:
            raise limits.too_deep("XML")
        if re.match(r"Resource limit|[\w ]+ too (big|long)", error.message):
            raise limits.value_too_long("XML")
        result.xml_parses, result.xml_is_cut = False, error.type_name == "ERR_TAG_NOT_FINISHED"
        result.xml_error_line = error.line


def _syntax_if_only_searched(raw_first: bytes) -> Syntax | None:
    """The syntax, if the first chunk shows that the feed needs no parser, and is in an encoding that keeps ASCII."""
    head = b"" if wide_codec(raw_first) else TextBuffer([raw_first]).from_first_data().peek(BLOCK)
    return syntax if len(head) == BLOCK and (syntax := syntax_of_head(head)) in ("text", "json") else None


class TransferScan:
    """One thread calls `add` with each chunk and then `result`, and in any case `close`."""

    def __init__(self) -> None:
        self._gathered: list[bytes] = []
        self._gathered_size = 0
        self._thread: _ScanThread | None = None
        self._search: _Search | None = None  # for a feed that needs no thread
        self._syntax: Syntax = "text"
        self._is_closed = False

    def add(self, chunk: bytes) -> None:
        """Raises PastLimit as soon as the scan has met a limit."""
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
            return self._search.finish(self._syntax)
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
            if syntax := _syntax_if_only_searched(chunk):
                self._search, self._syntax = _Search(), syntax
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
