"""A file's two ends as text, and the web pages and PHP errors that they show. Runs on a worker thread.

A parser is no help here: an HTML parser accepts any text.
"""

from __future__ import annotations

import re

import attrs

from feedkit.records.text import END, PHP_LEVEL, FeedFile, narrowed

BLANK = " \t\r\n\f\v\x1a"  # with DOS's end-of-file mark


_PROLOG = re.compile(r"\s+|<\?.*?\?>|<!--.*?-->|<!DOCTYPE(?!\s*html)[^\[>]*(?:\[.*?\]\s*)?>", re.S | re.I | re.A)
_WHOLE_PAGE = re.compile(r"<!DOCTYPE\s*html|<html[\s>]", re.I)
_PAGE_PART = re.compile(r"<head>\s*<(title|meta)|<(h1|title)>[^<]*</\2>(?![,;\t|])", re.I)
_PAGE_AFTER_TEXT = re.compile(r"""(?<![,;\t|"])<!DOCTYPE\s*html|^<html[\s>]""", re.I | re.M)
_FRAGMENT = re.compile(
    r"<(head|body|title|meta|script|noscript|style|link|h[1-4]|center|div|main|section|span|p|pre|font|form|iframe"
    r"|frameset|img|br|b|strong|a)[\s/>]",
    re.I,
)
_PHP_ERROR = re.compile(rf"(<br\s*/?>\s*)?<b>{PHP_LEVEL.decode()}</b>:")
_PHP_DEATH = re.compile(r"^(PHP |<b>)?(Fatal|Parse) error(</b>)?: .* on line (<b>)?\d+(</b><br ?/?>)?\Z", re.M | re.S)


@attrs.frozen
class FileEnds:
    """Each character of `head` and `tail` stands for one byte, without NULs and BOMs."""

    head: str
    tail: str

    @classmethod
    def of(cls, file: FeedFile) -> FileEnds:
        head = _as_text(file.read(0, END))
        if file.size <= END:
            return cls(head, head)
        tail = file.read((file.size - END) // 4 * 4, END + 4)
        return cls(head, _as_text(file.first_bytes[:4] + tail)[4:])  # the first bytes give the encoding

    def ending(self) -> str:
        """The tail without the comments and white space after the last data."""
        text = self.tail.rstrip(BLANK)
        while text.endswith("-->") and (start := text.rfind("<!--")) >= 0:
            text = text[:start].rstrip(BLANK)
        return text


def _as_text(data: bytes) -> str:
    text = b"".join(narrowed([data])).replace(b"\0", b"").decode("latin-1")
    return text.replace("\xef\xbb\xbf", "")  # after decoding, this costs nothing for ASCII


def is_php_error(ends: FileEnds) -> bool:
    """Whether it begins with a PHP diagnostic in HTML, or ends with a fatal error."""
    if ends.head.lstrip(BLANK).startswith("<?xml"):
        return False
    ending = ends.ending()[-4096:]
    may_have_died = " on line " in ending  # far faster than the search
    return bool(_PHP_ERROR.match(_after_prolog(ends.head)) or (may_have_died and _PHP_DEATH.search(ending)))


def is_page(ends: FileEnds) -> bool:
    markup, ending = _after_prolog(ends.head), ends.ending()
    if _WHOLE_PAGE.match(markup):
        return True
    if "<?xml" in ends.head[:100]:  # XML may use HTML's other names
        return False
    if _PAGE_PART.match(markup) or ends.head.lstrip(BLANK).startswith("<?php"):
        return True
    # An export may die half-way, or a page may have a stray line before it.
    if ending[-7:].lower() == "</html>" and any(map(_PAGE_AFTER_TEXT.search, (ends.head[:1000], ending))):
        return True
    if not _FRAGMENT.match(markup):
        return False
    # A page may lack <html>. In a table, markup sits beside a separator.
    first_line, _, rest = markup.strip().partition("\n")
    if not rest and first_line.endswith(">"):
        return True
    framed = not rest or ending.endswith(">") or first_line.rstrip().endswith(">")
    return framed and not re.search(r">[,;\t|]", first_line)


def _after_prolog(head: str) -> str:
    """The text from where a root element would begin."""
    position = 0
    while match := _PROLOG.match(head, position):
        position = match.end()
    return head[position:]
