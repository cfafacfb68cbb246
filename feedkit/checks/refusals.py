"""Refuses what is no feed at all, whatever `strict` says. Runs on a worker thread.

Apart from `validate`, these checks read only a file's two ends, and deliver when in doubt.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import BinaryIO

from feedkit.checks.file_ends import BLANK, FileEnds, is_page, is_php_error
from feedkit.errors import FeedEmpty, FeedHeld, FeedShrank, InvalidContent
from feedkit.records.detect import syntax_of_head
from feedkit.records.formats import xml_parser
from feedkit.records.text import END, FeedFile
from feedkit.settings.feed import Settings
from feedkit.settings.location import Location
from feedkit.unpack.streams import cut_off

_FAILED_OWN_CHECK = "it did not pass our own check"
_LFS_POINTER = re.compile(r"version https://git-lfs\.github\.com/spec/v\d\r?\n(?:[a-z0-9.-]+ [^\n]{1,200}\n?){2,9}")
# For the address of a page that shows a shared file: how to get the file itself.
_DOWNLOAD_FORMS = {
    r"(www\.)?dropbox\.com/(s|sh|scl)/(?!.*[?&](dl|raw)=1)": "for Dropbox, put dl=1 in place of dl=0",
    r"docs\.google\.com/spreadsheets/(u/\d+/)?d/e/(?!.*output=)": "for Google Sheets, end it with /pub?output=csv",
    r"docs\.google\.com/spreadsheets/(u/\d+/)?d/(?!e/|.*/export)": (
        "for Google Sheets, put /export?format=csv&gid=N in place of /edit and all after it, with the sheet's gid"
    ),
    r"(www\.)?github\.com/[^/]+/[^/]+/blob/": "for GitHub, put /raw/ in place of /blob/",
}


def inspect(file: FeedFile, settings: Settings) -> None:
    """Raises the error of the first check that fails."""
    ends = FileEnds.of(file)
    if not settings.allow_empty:
        _refuse_blank(file, ends)
    has_php_error, is_web_page = is_php_error(ends), is_page(ends)
    if has_php_error and not settings.allow_html:
        finding = "it begins or ends with a PHP error message"
        raise InvalidContent(finding, advice="ask the supplier to repair the export")
    if is_web_page and not settings.allow_html:
        raise _web_page(settings.location)
    if _LFS_POINTER.fullmatch(ends.head):
        advice = "use the address of the file itself, which at GitHub has /raw/ after the repository's name"
        raise InvalidContent("it is a Git LFS pointer, and not the file", advice=advice, setting="location")
    _refuse_http_chunks(file, ends)
    if not (is_web_page or has_php_error) and _is_unclosed_xml(ends, file.size):
        raise cut_off("XML")


def _web_page(at: Location) -> InvalidContent:
    for start, form in _DOWNLOAD_FORMS.items():
        if re.match(start, at.host + at.path):
            advice = f"`location` needs the address that downloads it: {form}"
            return InvalidContent("it is a web page that shows the file", advice=advice, setting="location")
    finding = "it is a web page, such as a login or maintenance notice, or ends in one"
    advice = "check `location` and the login, or set `allow_html` if the page is the feed"
    return InvalidContent(finding, advice=advice, setting="allow_html")


def error_message() -> InvalidContent:
    finding = "it is an error message from the supplier, sent as if it were the feed"
    advice = "check `location` and the login, or set `strict = false` if it is the feed"
    return InvalidContent(finding, advice=advice, setting="strict", value="false")


def _refuse_blank(file: FeedFile, ends: FileEnds) -> None:
    if ends.head.strip(BLANK):
        return
    if any(chunk.translate(None, BLANK.encode() + b"\0") for chunk in file.chunks(start=END)):
        return
    advice = "ask the supplier, or set `allow_empty` if that is normal"
    raise FeedEmpty("it is empty", advice=advice, setting="allow_empty", transient=True)


def _refuse_http_chunks(file: FeedFile, ends: FileEnds) -> None:
    first = re.match(r"([0-9a-fA-F]{1,8})\r\n", ends.head)
    if first and ends.tail.endswith("\r\n0\r\n\r\n"):
        chunk_end = first.end() + int(first[1], 16)
        if file.read(chunk_end, 2) == b"\r\n" and chunk_end < file.size - 5:
            raise InvalidContent("the server sends HTTP chunks without saying so", advice="tell the supplier")


def _is_unclosed_xml(ends: FileEnds, size: int) -> bool:
    """Looks for the root's end tag, so that it also works on XML that has errors before its end."""
    head = ends.head.encode("latin-1")
    if not xml_parser.begins_as_xml(head):
        return False
    if (root := xml_parser.root_of(head)) is None:
        return size <= END and "</" not in ends.head  # otherwise stray text may hide the root
    name = f"{root.prefix}:" if root.prefix else ""
    name = re.escape(name + root.tag.rpartition("}")[2])
    head_text, ending = (
        text.encode("latin-1").translate(xml_parser.TO_ASCII).decode() for text in (ends.head, ends.ending())
    )
    root_tag = re.compile(rf"<(/?){name}(?:\s[^<]*?)?(/?)>")
    tags = root_tag.findall(ending) or root_tag.findall(head_text)
    is_closed = bool(tags) and "/" in tags[-1]
    # After more than 64 KiB of white space or comment, the end tag would lie before the tail that was read.
    end_tag_may_be_earlier = ends.tail.isspace() or ending.endswith("-->")
    return not (is_closed or end_tag_may_be_earlier)


def run_validate(validate: Callable[[BinaryIO], object], stream: BinaryIO) -> FeedHeld | None:
    """Call the feed's `validate`, and close the stream. Returns the reason, if it holds the download."""
    with stream:
        try:
            answer = validate(stream)
        except FeedHeld as error:
            return FeedHeld(_FAILED_OWN_CHECK, advice=f"`validate` says {str(error)[:300]!r}", held=True)
        except BaseException as error:  # also SystemExit, which would end the worker
            advice = f"`validate` rejected it: {type(error).__name__}: {str(error)[:300]!r}"
            raise InvalidContent(_FAILED_OWN_CHECK, advice=advice) from None
    if answer is False:
        raise InvalidContent(_FAILED_OWN_CHECK, advice="`validate` rejected it: it returned False")
    return None


def only_a_header(file: FeedFile, newest: FeedFile | None, settings: Settings) -> FeedEmpty | None:
    """The error for a file of one line, if that is the first line of the newest version and that had more."""
    if settings.allow_empty or not newest or file.size > END:
        return None
    line = _without_padding(FileEnds.of(file).head)
    if "\n" in line or syntax_of_head(line.encode("latin-1")) != "text":
        return None
    first, *rest = re.split(r"[\r\n]", _without_padding(FileEnds.of(newest).head), maxsplit=1)
    if rest and line == first.rstrip(BLANK + ",;"):
        advice = "ask the supplier, or set `allow_empty` if that is normal"
        return FeedEmpty("it holds only its header line", advice=advice, setting="allow_empty", held=settings.strict)
    return None


def _without_padding(table: str) -> str:
    """Without Excel's line that names the separator, and without empty rows at the end."""
    return re.sub(r"\Asep=.\r?\n", "", table.lstrip(BLANK)).rstrip(BLANK + ",;")


def shrinkage(size: int, size_before: int, settings: Settings) -> FeedShrank | None:
    """The reason to hold a file under `max_shrink`."""
    if settings.max_shrink is None or size_before - size <= size_before * settings.max_shrink:
        return None
    finding, advice = f"it shrank from {size_before} to {size} bytes", "that is more than `max_shrink` allows"
    return FeedShrank(finding, advice=advice, setting="max_shrink", held=True)
