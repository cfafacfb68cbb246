"""Reads plain text as a list of lines, and tells a list from a notice. Runs on the calling thread.

A notice is a message that a supplier sends in place of the feed, such as "Try again later" or a stack trace.
"""

from __future__ import annotations

import codecs
import itertools
import re
from collections.abc import Iterator

from feedkit.records.text import BLANK, FeedText, decoded

# How much like language a line is.
CODES, WORDS, SENTENCES = 0, 1, 2

LONGEST_NOTICE = 2048  # bytes
MOST_NOTICE_LINES = 5  # a text with a word such as "error" may have more
LONGEST_ERROR_TEXT = 16_384  # bytes of a notice that has details, such as a stack trace

_COMMENT = re.compile(rb"\s*(?:#+|!|;|//)(?:\s|\Z)")
_LETTERS = r"(?:[^\W\d_]|[\udc80-\udcff])"  # with the bytes of other encodings
# A constant's name or a small number counts as a word: services answer with ACCESS_DENIED, 0 or 404.
_WORD = re.compile(r"[A-Za-z\x80-\U0010ffff]+[.!]*|[A-Z]{2,}(?:_[A-Z\d]+)+|-?\d{1,3}")
_TWO_WORDS = re.compile(rf"(?<!\S){_LETTERS}+[,:.!]? {_LETTERS}+[,:.!?]*(?!\S)")
_STATUS_AND_WORD = re.compile(rf"\d{{3}}:? {_LETTERS}+\.?|{_LETTERS}{{4,}}:? \d{{3}}")
_ADDRESS = re.compile(r"\w+://\S+")
_COMPLAINT = re.compile(
    rb"(?<![\w.@/-])(?:error|exception|traceback|invalid|denied|forbidden|unauthori[sz]ed|unavailable|expired|exceeded"
    rb"|maintenance|failed|not (?:found|ready|allowed|available)|too many|try again|slow down|please|timed? ?out)"
    rb"(?![\w@/-]|\.\w)|\A(?:null|false|none|ok)\Z|\w(?:exception|error): ",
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
    return any(map(_is_complaint, entries(head[:LONGEST_NOTICE])))


def _is_complaint(line: str) -> bool:
    return not is_address(line) and _COMPLAINT.search(line.encode(errors="surrogateescape")) is not None


def is_address(line: str) -> bool:
    return _ADDRESS.fullmatch(line) is not None


def begins_with_complaint(head: bytes) -> bool:
    """An error names itself at once. Further down, such a word is more likely part of an honest entry."""
    return any(map(_is_complaint, itertools.islice(entries(head), 2)))


def may_be_long_notice(text: FeedText) -> bool:
    """Whether it reads like a stack trace or a short letter. An honest list of sentences may do so too."""
    if len(text.head) > LONGEST_ERROR_TEXT:
        return False
    lines = list(entries(text.head))
    sentences = sum(wordiness(line) == SENTENCES and line.endswith((".", "!", "?")) for line in lines)
    is_letter = len(text.head) <= LONGEST_NOTICE and 0 < len(lines) <= 4 * sentences
    return is_letter or begins_with_complaint(text.head)


def is_notice(text: FeedText) -> bool:
    """Whether it is a few lines of words. A very short list of names is one too."""
    if len(text.head) > LONGEST_NOTICE:
        return False
    lines = list(entries(text.head))
    is_in_words = 0 < len(lines) <= 3 * sum(wordiness(line) > CODES for line in lines)
    return is_in_words and (len(lines) <= MOST_NOTICE_LINES or (len(lines) < 20 and complains(text.head)))
