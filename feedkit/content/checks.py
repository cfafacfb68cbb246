"""What a feed must pass before it is published. Checks read only its two ends, and deliver when in doubt."""

from __future__ import annotations

import codecs
import io
import re
from collections.abc import Callable
from typing import BinaryIO

import attrs

from feedkit.config.settings import Settings
from feedkit.content.streams import cut_off, part
from feedkit.errors import FeedEmpty, FeedShrank, InvalidContent

WINDOW = 1 << 16
BLANK = " \t\r\n\f\v\x1a"  # with DOS's end-of-file mark

_BOMS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_PROLOG = re.compile(
    r"\s+|\xef\xbb\xbf|<\?.*?\?>|<!--.*?-->|<!DOCTYPE\s+(?!html)(?:[^\[>]*\[.*?\]\s*|[^\[>]*)>", re.S | re.I | re.A
)
_PAGE = re.compile(r"<!DOCTYPE\s+html|<html[\s>]", re.I)
_PHP_ERROR = re.compile(r"(<br\s*/?>\s*)?<b>(Warning|Notice|Deprecated|(Fatal|Parse) error)</b>:")
_FRAGMENT = re.compile(
    r"<(head|body|title|meta|script|style|link|h[1-4]|center|div|span|p|pre|font|form|iframe|br|b|a)[\s/>]", re.I
)
_ROOT = re.compile(r"""<([^\s<>/!?]+)((?:\s+[^\s=<>]+\s*=\s*(?:"[^"]*"|'[^']*'))*)\s*(/?)>""", re.A)


@attrs.frozen
class Sample:
    """A file's ends as text, for recognising markup only: what is delivered is never decoded."""

    file: BinaryIO
    size: int
    head: str
    tail: str

    @classmethod
    def of(cls, file: BinaryIO) -> Sample:
        size = file.seek(0, io.SEEK_END)
        head = b"".join(part(file, 0, min(size, WINDOW)))
        tail = head if size <= WINDOW else b"".join(part(file, (size - WINDOW) // 4 * 4, WINDOW + 4))
        codec = next((codec for bom, codec in _BOMS.items() if head.startswith(bom)), "latin-1")
        # Without its NULs, UTF-16 that has no BOM reads like ASCII.
        texts = (end.decode(codec, "ignore").replace("\0", "").lstrip("\ufeff") for end in (head, tail))
        return cls(file, size, *(text.removeprefix("\xef\xbb\xbf") for text in texts))

    def markup(self) -> str:
        """The head from where a root element would begin."""
        position = 0
        while match := _PROLOG.match(self.head, position):
            position = match.end()
        return self.head[position:]


def not_empty(new: Sample, before: BinaryIO | None, settings: Settings) -> None:
    if settings.allow_empty or new.head.strip(BLANK):
        return
    if not any(chunk.strip(BLANK.encode() + b"\0") for chunk in part(new.file, WINDOW, new.size)):
        raise FeedEmpty("it is empty; ask the supplier, or set `allow_empty` if that is normal", transient=True)


def not_only_a_header(new: Sample, before: BinaryIO | None, settings: Settings) -> None:
    line = new.head.strip(BLANK)
    if settings.allow_empty or not before or new.size > WINDOW or "\n" in line:
        return
    first, *rest = re.split(r"[\r\n]", Sample.of(before).head.strip(BLANK), maxsplit=1)
    if rest and line == first.strip(BLANK) and not line.startswith("<?xml"):
        raise FeedEmpty("it holds only its header line; ask the supplier, or set `allow_empty` if that is normal")


def not_a_web_page(new: Sample, before: BinaryIO | None, settings: Settings) -> None:
    if not settings.allow_html and _is_page(new):
        raise InvalidContent(
            "it is a web page, such as a login or maintenance notice; check `location` and the login, "
            "or set `allow_html` if the page is the feed"
        )


def _is_page(new: Sample) -> bool:
    markup = new.markup()
    if _PAGE.match(markup) or _PHP_ERROR.match(markup):
        return True
    if "<?xml" in new.head[:100]:  # XML may use HTML's names
        return False
    # A page may lack <html>, or have a stray line before it. In a table, markup sits beside a separator.
    first_line, ending = markup.partition("\n")[0], new.tail.rstrip(BLANK).lower()
    if _FRAGMENT.match(markup):
        framed = ending.endswith(">") or first_line.rstrip().endswith(">") or "\n" not in markup.strip()
        return framed and not re.search(r">[,;\t|]", first_line)
    stray_start = re.match(r"[^<,;\t|\"]{1,200}", markup)
    return bool(stray_start and _PAGE.match(markup, stray_start.end()) and ending.endswith("</html>"))


def xml_is_closed(new: Sample, before: BinaryIO | None, settings: Settings) -> None:
    markup, declared = new.markup(), new.head.lstrip(BLANK).startswith("<?xml")
    if not (root := _ROOT.match(markup)):
        unfinished = ">" not in markup or markup.startswith(("<!--", "<?"))
        if declared and new.size <= WINDOW and unfinished:
            raise cut_off("XML")
        return
    # Without a declaration it takes more to be XML: <TICKER>,<DATE> is a CSV header.
    inside = markup[root.end() :]
    nested = re.match(r"([\r\n]\s*| *)<", inside) and (root[2] or re.search(r"</|/>", inside))
    if root[3] or not (declared or nested) or _is_page(new):
        return
    marks = re.findall(rf"<(/?){re.escape(root[1])}(?:\s[^<>]*)?>", new.tail)
    ending = new.tail.rstrip(BLANK)
    beyond_our_sight = new.tail.isspace() or (ending.endswith("-->") and "<!--" not in ending)
    if marks[-1:] != ["/"] and not beyond_our_sight:
        raise cut_off("XML")


def accepted_by_validate(new: Sample, before: BinaryIO | None, settings: Settings) -> None:
    if settings.validate:
        new.file.seek(0)
        try:
            settings.validate(io.BufferedReader(new.file))  # type: ignore[type-var]
        except BaseException as error:  # also SystemExit, which would end the worker
            raise InvalidContent(f"`validate` rejected it: {type(error).__name__}: {str(error)[:300]!r}") from None


# `validate` comes last, as it may close the file.
CHECKS: list[Callable[[Sample, BinaryIO | None, Settings], None]] = [
    not_empty,
    not_only_a_header,
    not_a_web_page,
    xml_is_closed,
    accepted_by_validate,
]


def inspect(file: BinaryIO, before: BinaryIO | None, settings: Settings) -> None:
    sample = Sample.of(file)
    for check in CHECKS:
        check(sample, before, settings)


def shrinkage(size: int, size_before: int, settings: Settings) -> FeedShrank | None:
    """Not among the checks, because this one holds the file instead of dropping it."""
    if settings.max_shrink is None or size_before - size <= size_before * settings.max_shrink:
        return None
    return FeedShrank(
        f"it shrank from {size_before} to {size} bytes, more than `max_shrink` allows; "
        "it is held, and `accept` publishes it"
    )
