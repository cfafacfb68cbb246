"""Reads plain text as a list of lines, and tells a list from a notice in words. Runs on the calling thread."""

from __future__ import annotations

import re
from collections.abc import Iterator

from feedkit.records.text import BLANK, FeedText, decoded

# How much like language a line is.
CODES, WORDS, SENTENCES = 0, 1, 2

LONGEST_NOTICE = 2048  # bytes
MOST_NOTICE_LINES = 5

_COMMENT = re.compile(rb"\s*(?:#+|!|;|//)(?:\s|\Z)")
_LETTERS = r"(?:[^\W\d_]|[\udc80-\udcff])"  # with the bytes of other encodings
_WORD = re.compile(r"[A-Za-z\x80-\U0010ffff]+[.!]*")
_TWO_WORDS = re.compile(rf"(?<!\S){_LETTERS}+[,:.!]? {_LETTERS}+[,:.!?]*(?!\S)")
_STATUS_AND_WORD = re.compile(rf"\d{{3}}:? {_LETTERS}+\.?|{_LETTERS}{{4,}}:? \d{{3}}")


def records(text: FeedText) -> Iterator[dict[str, str]]:
    for line in text.lines():
        if line.strip(BLANK):
            yield {"line": decoded(line.rstrip(b"\r\n"))}


def is_comment(line: bytes) -> bool:
    return _COMMENT.match(line) is not None


def entries(head: bytes) -> Iterator[str]:
    """The lines that are neither blank nor comments."""
    for line in head.splitlines():
        if (line := line.strip(BLANK)) and not is_comment(line):
            yield decoded(line[:LONGEST_NOTICE])


def wordiness(line: str) -> int:
    if _TWO_WORDS.search(line):
        return SENTENCES
    return WORDS if _WORD.fullmatch(line) or _STATUS_AND_WORD.fullmatch(line) else CODES


def usual_wordiness(lines: list[str]) -> int:
    """The highest that a quarter of the lines reach, so that a list's title does not count."""
    levels = sorted(map(wordiness, lines), reverse=True)
    return levels[len(levels) // 4] if levels else CODES


def is_notice(text: FeedText) -> bool:
    """Whether it is a few lines of words. A very short list of names is one too."""
    if len(text.head) > LONGEST_NOTICE:
        return False
    lines = list(entries(text.head))
    in_words = sum(wordiness(line) > CODES for line in lines)
    return 0 < len(lines) <= min(MOST_NOTICE_LINES, 3 * in_words)
