"""Finds the warnings and errors that PHP prints into an export. Runs on the calling thread."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

import attrs

from feedkit._util.search import contains
from feedkit.records.text import PHP_END, PHP_LEVEL, PHP_START

LONGEST = 2048  # bytes from a diagnostic's start to its line number; a longer one is found by its last line

_STARTS = re.compile(PHP_START + rb"|(?<![^\r\n])  thrown(?= in )")  # the second begins a stack trace's last line
_ENDS = re.compile(PHP_END + rb"""(?![\d,;|\t"])""")  # before a separator, it would be a table's cell
# Frameworks print diagnostics in their own HTML: CodeIgniter, then CakePHP.
# Each pattern comes with a part of it that is fast to search for.
_FRAMEWORKS = (
    (b" was encountered</h4>", re.compile(rb"<h4>(?:A PHP Error|An uncaught Exception) was encountered</h4>")),
    (b"</b> (", re.compile(rb"<b>(?:%b|Error|Strict)</b> \(\d{1,5}\)(?:</a>)?:" % PHP_LEVEL)),
)
_FILE_NAME = re.compile(rb"Unknown|[/\\.]")
_LOG_LINE = re.compile(rb"%b|.{0,30}\d\d:\d\d:\d\d" % PHP_START)


@attrs.frozen
class DataSpans:
    """The stretches of a format in which any text is data.

    `pattern` matches one. Its group "open" is set if the input ends inside it, and `opener` continues it.
    """

    pattern: re.Pattern[bytes]
    opener: bytes


CDATA = DataSpans(re.compile(rb"<!\[CDATA\[.*?(?:\]\]>|(?P<open>\Z))", re.S), b"<![CDATA[")
JSON_STRINGS = DataSpans(re.compile(rb'"(?:[^"\r\n]*\\"){0,1000}[^"\r\n]*(?:"|(?P<open>\Z))'), b'"')


def quoted_cells(separator: bytes, quote: bytes) -> DataSpans:
    # A doubled quote ends one match and begins the next.
    at_cell_start = rb"(?<![^\r\n %b%b])" % (re.escape(separator), quote)
    return DataSpans(re.compile(rb"%b%b[^%b]*(?:%b|(?P<open>\Z))" % (at_cell_start, quote, quote, quote)), quote)


def may_be_in(data: bytes) -> bool:
    """A fast test that is true for every text with a diagnostic, and for some without."""
    return (contains(data, b" on line ") and _ENDS.search(data) is not None) or _has_framework_diagnostic(data)


def _has_framework_diagnostic(data: bytes) -> bool:
    has_markup = b"<" in data  # far faster than the searches, which most tables then don't need
    return has_markup and any(contains(data, part) and pattern.search(data) for part, pattern in _FRAMEWORKS)


def is_log(start: bytes) -> bool:
    """Whether most lines begin with a time or a diagnostic. Printed diagnostics have a blank line between them."""
    lines = start.strip().splitlines()[:100]
    return len(lines) >= 2 and sum(_LOG_LINE.match(line) is not None for line in lines) > 0.7 * len(lines)


def found_in(chunks: Iterable[bytes], data_spans: DataSpans | None) -> bool:
    """Whether the text has a diagnostic outside its data."""
    before = b""
    for chunk in _without(chunks, data_spans) if data_spans else chunks:
        text = before + chunk
        if may_be_in(text) and (_has_framework_diagnostic(text) or _has_start_and_line_number(text)):
            return True
        # The kept text may begin inside a line. A dot before it keeps the patterns from seeing a line's start there.
        before = b"." + text[-LONGEST:] if len(text) > LONGEST else text
    return False


def _has_start_and_line_number(text: bytes) -> bool:
    searched_to = 0
    for end in _ENDS.finditer(text):
        earliest = max(searched_to, end.start() - LONGEST)
        if start := _STARTS.search(text, earliest, end.start()):
            _, has_place, place = text[start.end() : end.start()].rpartition(b" in ")
            if has_place and _FILE_NAME.search(place):
                return True
        searched_to = end.end()
    return False


def _without(chunks: Iterable[bytes], spans: DataSpans) -> Iterator[bytes]:
    """The text with an underscore in place of each stretch of data."""
    is_open = False

    def replace(match: re.Match[bytes]) -> bytes:
        nonlocal is_open
        is_open = match["open"] is not None
        return b"_"

    for chunk in _cut_between_words(chunks):
        opener, is_open = spans.opener if is_open else b"", False
        yield spans.pattern.sub(replace, opener + chunk)


def _cut_between_words(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Move each chunk's end back to a line break or a space, so that it splits no marker."""
    rest = b""
    for chunk in chunks:
        text = rest + chunk
        earliest = max(0, len(text) - LONGEST)
        end = text.rfind(b"\n", earliest) + 1 or text.rfind(b" ", earliest) + 1 or len(text)
        yield text[:end]
        rest = text[end:]
    yield rest
