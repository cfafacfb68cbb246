"""Runs the regular expression of `ignore` so that it can't freeze the process. A config server may have sent it.

The caller's thread checks a pattern, and a worker thread searches with it.

`re` can't be interrupted, and holds the interpreter's lock while it searches. The `regex` package has a time limit and
releases the lock. But its compiler writes repeats out, with no limit, so their size is checked first.
"""

from __future__ import annotations

import functools
import importlib
import re
import sys
from typing import Any

import regex

LONGEST_PATTERN = 2000  # bytes
MOST_PARTS = 2000  # once its repeats are written out
SEARCH_SECONDS = 0.5  # seconds

_re_parser = importlib.import_module("re._parser" if sys.version_info >= (3, 11) else "sre_parse")
_FLAG_NAMES = "IGNORECASE", "LOCALE", "MULTILINE", "DOTALL", "VERBOSE", "ASCII"


@functools.lru_cache(maxsize=256)
def checked_pattern(source: bytes, flags: int) -> re.Pattern[bytes]:
    """Raises ValueError if it is no regular expression, or too large."""
    if len(source) > LONGEST_PATTERN:
        raise ValueError(f"must be a regular expression of at most {LONGEST_PATTERN} bytes")
    try:
        pattern = re.compile(source, flags)
        if _parts(_re_parser.parse(source, flags)) > MOST_PARTS:
            raise ValueError(f"must be a regular expression whose repeats come to at most {MOST_PARTS} parts")
        _with_time_limit(pattern)
    except (re.error, regex.error, OverflowError, RecursionError) as error:
        raise ValueError(f"must be a regular expression: {error}") from None
    return pattern


def _parts(node: Any) -> int:
    """The size of a parsed pattern, with each repeat written out as often as it must match, and once more."""
    if isinstance(node, _re_parser.SubPattern | list):
        return sum(map(_parts, node))
    if not isinstance(node, tuple) or not node:
        return 0
    if str(node[0]).endswith("_REPEAT"):
        least, _, repeated = node[1]
        return 1 + (int(least) + 1) * max(1, _parts(repeated))
    return 1 if node[0] is _re_parser.IN else max(1, sum(map(_parts, node)))


def _with_time_limit(pattern: re.Pattern[bytes]) -> regex.Pattern[bytes]:
    flags = sum(getattr(regex, name) for name in _FLAG_NAMES if pattern.flags & getattr(re, name))
    # To `re`, a brace that begins no repeat is a letter. `regex` would read "{e}" as a fuzzy match.
    source = re.sub(rb"(\\.)|\{(?!\d*,?\d*\})", lambda match: match[1] or rb"\{", pattern.pattern, flags=re.S)
    return regex.compile(source, flags | regex.VERSION0)


def spans(pattern: re.Pattern[bytes], text: bytes, start: int) -> list[tuple[int, int]]:
    """Where the pattern matches. Raises TimeoutError if the search takes too long or too much memory."""
    matches = _with_time_limit(pattern).finditer(text, start, concurrent=True, timeout=SEARCH_SECONDS)
    try:
        return [match.span() for match in matches]
    except MemoryError:
        raise TimeoutError from None
