"""Refuses what is no feed at all, whatever `strict` says. Runs on a worker thread.

Apart from `validate`, these checks read only a file's two ends, and deliver when in doubt.
"""

from __future__ import annotations

import io
import re
from collections.abc import Callable
from typing import BinaryIO

from feedkit.download.content import pages
from feedkit.download.content.ends import BLANK, FileEnds
from feedkit.download.content.holds import HELD
from feedkit.download.content.streams import cut_off
from feedkit.errors import FeedEmpty, FeedShrank, InvalidContent
from feedkit.records import xml_feeds
from feedkit.records.formats import syntax_of
from feedkit.records.text import WINDOW, FeedText
from feedkit.settings.feed import Settings


def inspect(text: FeedText, settings: Settings) -> None:
    """Raises the error of the first check that fails."""
    ends = FileEnds.of(text)
    if not settings.allow_empty:
        _refuse_blank(text, ends)
    is_php_error, is_page = pages.is_php_error(ends), pages.is_page(ends)
    if is_php_error and not settings.allow_html:
        raise InvalidContent("it begins or ends with a PHP error message; ask the supplier to repair the export")
    if is_page and not settings.allow_html:
        raise InvalidContent(
            "it is a web page, such as a login or maintenance notice, or ends in one; check `location` and the login, "
            "or set `allow_html` if the page is the feed"
        )
    _refuse_http_chunks(text, ends)
    if not (is_page or is_php_error) and _is_unclosed_xml(ends, text.size):
        raise cut_off("XML")


def _refuse_blank(text: FeedText, ends: FileEnds) -> None:
    if ends.head.strip(BLANK):
        return
    if any(chunk.translate(None, BLANK.encode() + b"\0") for chunk in text.raw_chunks(start=WINDOW)):
        return
    raise FeedEmpty("it is empty; ask the supplier, or set `allow_empty` if that is normal", transient=True)


def _refuse_http_chunks(text: FeedText, ends: FileEnds) -> None:
    first = re.match(r"([0-9a-fA-F]{1,8})\r\n", ends.head)
    if first and ends.tail.endswith("\r\n0\r\n\r\n"):
        chunk_end = first.end() + int(first[1], 16)
        if text.raw_bytes(chunk_end, 2) == b"\r\n" and chunk_end < text.size - 5:
            raise InvalidContent("the server sends HTTP chunks without saying so; tell the supplier")


def _is_unclosed_xml(ends: FileEnds, size: int) -> bool:
    """Looks for the root's end tag, so that it also works on XML that has errors before its end."""
    head = ends.head.encode("latin-1")
    if not xml_feeds.begins_as_xml(head):
        return False
    if (root := xml_feeds.root_of(head)) is None:
        return size <= WINDOW and "</" not in ends.head  # otherwise stray text may hide the root
    # Outside ASCII, the name's bytes depend on the encoding.
    name = r"[^\0-\x7f]+".join(map(re.escape, re.split(r"[^\0-\x7f]+", xml_feeds.name_of(root))))
    root_tag, ending = re.compile(rf"<(/?){name}(?:\s[^<]*?)?(/?)>"), ends.ending()
    tags = root_tag.findall(ending) or root_tag.findall(ends.head)
    is_closed = bool(tags) and "/" in tags[-1]
    # After more than 64 KiB of white space or comment, the end tag would lie before the tail that was read.
    end_tag_may_be_earlier = ends.tail.isspace() or ending.endswith("-->")
    return not (is_closed or end_tag_may_be_earlier)


def run_validate(validate: Callable[[BinaryIO], object], file: io.FileIO) -> None:
    """Call the feed's `validate`, and close the file."""
    with io.BufferedReader(file) as stream:
        try:
            answer = validate(stream)
        except BaseException as error:  # also SystemExit, which would end the worker
            raise InvalidContent(f"`validate` rejected it: {type(error).__name__}: {str(error)[:300]!r}") from None
    if answer is False:
        raise InvalidContent("`validate` rejected it: it returned False")


def only_a_header(text: FeedText, newest: BinaryIO | None, settings: Settings) -> FeedEmpty | None:
    """The error for a file of one line, if that is the first line of the newest version and that had more."""
    if settings.allow_empty or not newest or text.size > WINDOW:
        return None
    line = _without_padding(FileEnds.of(text).head)
    if "\n" in line or syntax_of(line.encode("latin-1")) != "text":
        return None
    first, *rest = re.split(r"[\r\n]", _without_padding(FileEnds.of(FeedText(newest)).head), maxsplit=1)
    if rest and line == first.rstrip(BLANK + ",;"):
        advice = HELD if settings.strict else "ask the supplier"
        return FeedEmpty(f"it holds only its header line; {advice}, or set `allow_empty` if that is normal")
    return None


def _without_padding(table: str) -> str:
    """Without Excel's line that names the separator, and without empty rows at the end."""
    return re.sub(r"\Asep=.\r?\n", "", table.lstrip(BLANK)).rstrip(BLANK + ",;")


def shrinkage(size: int, size_before: int, settings: Settings) -> FeedShrank | None:
    """The reason to hold a file under `max_shrink`."""
    if settings.max_shrink is None or size_before - size <= size_before * settings.max_shrink:
        return None
    return FeedShrank(f"it shrank from {size_before} to {size} bytes, more than `max_shrink` allows; {HELD}")
