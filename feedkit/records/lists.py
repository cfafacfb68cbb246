"""Reads plain text as a list of lines, and tells a list from a notice in words. Runs on the calling thread."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator

from feedkit.records.text import BLANK, FeedText, decoded

# How much like language a line is.
CODES, WORDS, SENTENCES = 0, 1, 2

LONGEST_NOTICE = 2048  # bytes
MOST_NOTICE_LINES = 5  # unless it complains

_COMMENT = re.compile(rb"\s*(?:#+|!|;|//)(?:\s|\Z)")
_LETTERS = r"(?:[^\W\d_]|[\udc80-\udcff])"  # with the bytes of other encodings
# A constant's name or a small number counts as a word: services answer with ACCESS_DENIED, 0 or 404.
_WORD = re.compile(r"[A-Za-z\x80-\U0010ffff]+[.!]*|[A-Z]{2,}(?:_[A-Z\d]+)+|-?\d{1,3}")
_TWO_WORDS = re.compile(rf"(?<!\S){_LETTERS}+[,:.!]? {_LETTERS}+[,:.!?]*(?!\S)")
_STATUS_AND_WORD = re.compile(rf"\d{{3}}:? {_LETTERS}+\.?|{_LETTERS}{{4,}}:? \d{{3}}")
_COMPLAINT = re.compile(
    rb"(?<![\w.@/-])(?:error|exception|traceback|invalid|denied|forbidden|unauthori[sz]ed|unavailable|expired|exceeded"
    rb"|maintenance|failed|not (?:found|ready|allowed|available)|too many|try again|slow down|please|timed? ?out)"
    rb"(?![\w@/-]|\.\w)|\A(?:null|false|none|ok)\Z",
    re.I,
)


def records(text: FeedText) -> Iterator[dict[str, str]]:
    for line in text.lines():
        if line.strip(BLANK):
            yield {"line": decoded(line.rstrip(b"\r\n"))}


def is_comment(line: bytes) -> bool:
    return _COMMENT.match(line) is not None


def entries(head: bytes) -> Iterator[str]:
    """The lines that are neither blank nor comments."""
    for line in head.splitlines():
        if (line := line.removeprefix(codecs.BOM_UTF8).strip(BLANK)) and not is_comment(line):
            yield decoded(line[:LONGEST_NOTICE])


def wordiness(line: str) -> int:
    if _TWO_WORDS.search(line):
        return SENTENCES
    return WORDS if _WORD.fullmatch(line) or _STATUS_AND_WORD.fullmatch(line) else CODES


def usual_wordiness(lines: list[str]) -> int:
    """The highest that a quarter of the lines reach, so that a list's title does not count."""
    levels = sorted(map(wordiness, lines), reverse=True)
    return levels[len(levels) // 4] if levels else CODES


def complains(head: bytes) -> bool:
    """Whether it has a word that English error messages use, outside comments and addresses."""
    return any(_COMPLAINT.search(line) for line in head[:LONGEST_NOTICE].splitlines() if not is_comment(line))


def is_notice(text: FeedText) -> bool:
    """Whether it is a few lines of words. A very short list of names is one too."""
    if len(text.head) > LONGEST_NOTICE:
        return False
    lines = list(entries(text.head))
    is_in_words = 0 < len(lines) <= 3 * sum(wordiness(line) > CODES for line in lines)
    return is_in_words and (len(lines) <= MOST_NOTICE_LINES or (len(lines) < 20 and complains(text.head)))
