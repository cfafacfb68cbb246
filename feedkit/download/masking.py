"""Replaces secrets in a server's text, however the server has escaped them. Any thread may use it.

Servers escape different characters, and nest their escapes. So the text is unescaped step by step, each step is
searched, and a match is traced back to its place in the original.
"""

from __future__ import annotations

import html
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

from feedkit.errors import FeedError

MASK = "***"
MOST_NESTED_ESCAPES = 3
WHOLE_WORD_BELOW = 6  # a shorter secret is not masked inside a longer word, and neither is ONE_WORD
SHORTEST_START = 4  # of a secret, to be masked where the text breaks off
SHORTEST_SECRET_IN_NAMES = 6  # a shorter one is more likely to equal a real name than to be repeated there
ONE_WORD = re.compile(r"[A-Za-z][a-z]{0,11}")

_FIRST_TO_LAST_QUOTE = re.compile(r"""(?<!\w)['"].*['"]""")
_WITHIN_A_WORD = re.compile(r"\w\w")
_ESCAPE = re.compile(
    r"%[c-f][0-9a-f](?:%[89ab][0-9a-f]){1,3}|%[0-9a-f]{2}"  # one character, in UTF-8 or as a byte
    r"|&#[0-9]{1,7};|&#x[0-9a-f]{1,6};|&[a-z][a-z0-9]{1,30};"
    r"|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|\\u[0-9a-f]{4}|\\x[0-9a-f]{2}|\\[\\/\"'nrt]"
    r"|\0",  # UTF-16 that was not recognised has a NUL beside each letter
    re.I | re.A,
)
_UNFINISHED_ESCAPE = re.compile(r"(%[0-9a-f]?|&#?\w{0,8}|\\\w{0,4})\Z")


class _TextVariant(NamedTuple):
    """A text with some levels of escapes undone."""

    text: str
    origins: Sequence[int]  # where each character begins in the original, and then the original's length


class Masker:
    def __init__(self, secrets: Iterable[str]) -> None:
        self._secrets = {_folded(reading.text) for secret in secrets for reading in _readings(secret)} - {""}

    def masked(self, text: str, length: int | None = None, *, may_be_cut: bool = False) -> str:
        """Return the first `length` characters with the secrets masked, also one that begins in them and ends later.

        If the text `may_be_cut`, the start of a secret at its end is masked too.
        """
        shown, done = text[:length], 0
        pieces: list[str] = []
        for start, end in sorted(self._places(text, may_be_cut)):
            if start >= len(shown):
                break
            if start > done or not pieces:
                pieces += [shown[done:start], MASK]
            done = max(done, end)
        return "".join([*pieces, shown[done:]])

    def _places(self, text: str, may_be_cut: bool) -> Iterator[tuple[int, int]]:
        for reading in _readings(text):
            folded, origins = _folded(reading.text), reading.origins
            for secret in self._secrets:
                yield from ((origins[start], origins[end]) for start, end in _matches(folded, secret))
                if may_be_cut:
                    yield from ((origins[start], len(text)) for start in _starts_at_the_end(folded, secret))


def masker_for_names(secrets: Iterable[str]) -> Masker:
    return Masker(secret for secret in secrets if len(secret) >= SHORTEST_SECRET_IN_NAMES)


def with_masked_quotes(error: FeedError, secrets: set[str]) -> FeedError:
    """What an error quotes may be an archive's file names, or what `validate` said of the body."""

    def masked(text: str) -> str:
        return _FIRST_TO_LAST_QUOTE.sub(lambda quoted: masker_for_names(secrets).masked(quoted[0]), text)

    return error.replace(finding=masked(error.finding), advice=masked(error.advice))


def _matches(text: str, secret: str) -> Iterator[tuple[int, int]]:
    may_be_part_of_a_word = len(secret) < WHOLE_WORD_BELOW or ONE_WORD.fullmatch(secret)
    start = -1
    while (start := text.find(secret, start + 1)) >= 0:
        end = start + len(secret)
        is_inside_a_word = any(edge > 0 and _WITHIN_A_WORD.match(text, edge - 1) for edge in (start, end))
        if not (may_be_part_of_a_word and is_inside_a_word):
            yield start, end


def _starts_at_the_end(text: str, secret: str) -> Iterator[int]:
    unfinished = _UNFINISHED_ESCAPE.search(text, max(0, len(text) - 10))
    for end in {len(text), unfinished.start() if unfinished else len(text)}:
        start = max(0, end - len(secret)) - 1
        while (start := text.find(secret[:SHORTEST_START], start + 1, end)) >= 0:
            if secret.startswith(text[start:end]):
                yield start


def _folded(text: str) -> str:
    """Make spellings that mean the same equal, and keep each character's position."""
    return text.replace("\u0130", "i").lower().replace("+", " ")  # that letter's lower case is two characters


def _readings(text: str) -> Iterator[_TextVariant]:
    reading = _TextVariant(text, range(len(text) + 1))
    yield reading
    for _ in range(MOST_NESTED_ESCAPES):
        if not _ESCAPE.search(reading.text):
            return
        yield (reading := _unescaped(reading))


def _unescaped(reading: _TextVariant) -> _TextVariant:
    pieces: list[str] = []
    origins: list[int] = []
    done = 0
    for escape in _ESCAPE.finditer(reading.text):
        meaning = _meaning(escape[0])
        pieces += [reading.text[done : escape.start()], meaning]
        origins += reading.origins[done : escape.start()]
        origins += [reading.origins[escape.start()]] * len(meaning)
        done = escape.end()
    return _TextVariant("".join(pieces) + reading.text[done:], [*origins, *reading.origins[done:]])


def _meaning(escape: str) -> str:
    if escape == "\0":
        return ""
    if escape.startswith("&"):
        return html.unescape(escape)
    if escape.startswith("%"):
        data = unquote_to_bytes(escape)
        return data.decode(errors="ignore") or data.decode("latin-1")
    if escape[1] in "xX":
        return chr(int(escape[2:], 16))
    return "'" if escape[1] == "'" else str(json.loads(f'"{escape.lower()}"'))
