"""What a feed must pass before it is published. Checks read only its two ends, and deliver when in doubt."""

from __future__ import annotations

import codecs
import io
import re
from collections.abc import Callable
from typing import BinaryIO

import attrs

from feedkit.download.content.streams import cut_off, part
from feedkit.errors import FeedEmpty, FeedShrank, InvalidContent
from feedkit.settings.feed import Settings

WINDOW = 1 << 16
BLANK = " \t\r\n\f\v\x1a"  # with DOS's end-of-file mark

_BOMS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_PROLOG = re.compile(r"\s+|<\?.*?\?>|<!--.*?-->|<!DOCTYPE\s+(?!html)(?:[^\[>]*\[.*?\]\s*|[^\[>]*)>", re.S | re.I | re.A)
_PAGE = re.compile(r"<!DOCTYPE\s*html|<html[\s>]|<head>\s*<(title|meta)|<(h1|title)>[^<]*</\2>(?![,;\t|])", re.I)
_PAGE_AFTER_TEXT = re.compile(r"""(?<![,;\t|"])<!DOCTYPE\s*html|^<html[\s>]""", re.I | re.M)
_FRAGMENT = re.compile(
    r"<(head|body|title|meta|script|noscript|style|link|h[1-4]|center|div|main|section|span|p|pre|font|form|iframe"
    r"|frameset|img|br|b|strong|a)[\s/>]",
    re.I,
)
_PHP_ERROR = re.compile(r"(<br\s*/?>\s*)?<b>(Warning|Notice|Deprecated|(Fatal|Parse) error)</b>:")
_PHP_DEATH = re.compile(r"^(PHP |<b>)?(Fatal|Parse) error(</b>)?: .* on line (<b>)?\d+(</b><br ?/?>)?\Z", re.M | re.S)
_ROOT = re.compile(r"""<([^\s<>/!?]+)((?:\s+[^\s=<>]+\s*=\s*(?:"[^"]*"|'[^']*'|[\w.]+))*)\s*(/?)>""", re.A)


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
        texts = (end.decode(codec, "ignore").replace("\0", "").replace("\ufeff", "") for end in (head, tail))
        return cls(file, size, *(text.replace("\xef\xbb\xbf", "") for text in texts))

    def ending(self) -> str:
        """The tail without the comments and white space after the last data."""
        text = self.tail.rstrip(BLANK)
        while text.endswith("-->") and (start := text.rfind("<!--")) >= 0:
            text = text[:start].rstrip(BLANK)
        return text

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
    line = _table(new)
    if settings.allow_empty or not before or new.size > WINDOW or "\n" in line:
        return
    first, *rest = re.split(r"[\r\n]", _table(Sample.of(before)), maxsplit=1)
    if rest and line == first.rstrip(BLANK + ",;") and not line.startswith("<?xml"):
        raise FeedEmpty("it holds only its header line; ask the supplier, or set `allow_empty` if that is normal")


def _table(sample: Sample) -> str:
    """Without Excel's line that names the separator, and without empty rows at the end."""
    return re.sub(r"\Asep=.\r?\n", "", sample.head.lstrip(BLANK)).rstrip(BLANK + ",;")


def not_a_web_page(new: Sample, before: BinaryIO | None, settings: Settings) -> None:
    if not settings.allow_html and _is_page(new):
        raise InvalidContent(
            "it is a web page, such as a login or maintenance notice, or ends in one; check `location` and the login, "
            "or set `allow_html` if the page is the feed"
        )


def _is_page(new: Sample) -> bool:
    markup, ending = new.markup(), new.ending()
    if "<?xml" in new.head[:100]:  # XML may use HTML's other names
        return bool(re.match(r"<!DOCTYPE\s*html|<html[\s>]", markup, re.I))
    if _PAGE.match(markup) or _PHP_ERROR.match(markup) or new.head.lstrip(BLANK).startswith("<?php"):
        return True
    # An export may die half-way, or a page may have a stray line before it.
    if _PHP_DEATH.search(ending[-4096:]):
        return True
    if ending[-7:].lower() == "</html>" and any(map(_PAGE_AFTER_TEXT.search, (new.head[:1000], ending))):
        return True
    if not _FRAGMENT.match(markup):
        return False
    # A page may lack <html>. In a table, markup sits beside a separator.
    first_line, _, rest = markup.strip().partition("\n")
    if not rest and first_line.endswith(">"):
        return True
    framed = not rest or ending.endswith(">") or first_line.rstrip().endswith(">")
    return framed and not re.search(r">[,;\t|]", first_line)


def not_in_chunks(new: Sample, before: BinaryIO | None, settings: Settings) -> None:
    first = re.match(r"([0-9a-fA-F]{1,8})\r\n", new.head)
    if first and new.tail.endswith("\r\n0\r\n\r\n"):
        chunk_end = first.end() + int(first[1], 16)
        if b"".join(part(new.file, chunk_end, 2)) == b"\r\n" and chunk_end < new.size - 5:
            raise InvalidContent("the server sends HTTP chunks without saying so; tell the supplier")


def xml_is_closed(new: Sample, before: BinaryIO | None, settings: Settings) -> None:
    markup, declared = new.markup(), new.head.lstrip(BLANK).startswith("<?xml")
    if not (root := _ROOT.match(markup)):
        unfinished = ">" not in markup or markup.startswith(("<!--", "<?"))
        if declared and new.size <= WINDOW and unfinished:
            raise cut_off("XML")
        return
    # Without a declaration it takes more to be XML: <TICKER>,<DATE> is a CSV header.
    inside = markup[root.end() :]
    nested = re.match(r"\s*<" if root[2] else r"([\r\n]\s*)?<", inside) and (root[2] or re.search(r"</|/>", inside))
    if root[3] or not (declared or nested) or _is_page(new):
        return
    tag, ending = re.compile(rf"<(/?){re.escape(root[1])}(?:\s[^<>]*)?>"), new.ending()
    marks = tag.findall(ending) or tag.findall(new.head)
    beyond_our_sight = new.tail.isspace() or ending.endswith("-->")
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
    not_in_chunks,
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
