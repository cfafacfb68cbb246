"""Explains a TOML error that an invisible or look-alike character causes. Runs on the caller's thread.

Mail, chat and word processors put such characters into the text that people copy.
"""

from __future__ import annotations

import re
import unicodedata

_CURLY_QUOTES = "\u2018\u2019\u201a\u201b\u201c\u201d\u201e\u201f\u2032\u2033\xab\xbb\xb4\uff02\uff07"
_COMMENT_OR_STRING = re.compile(r"""#.*|"(?:\\.|[^"\\\n])*"|'[^'\n]*'|(?P<unclosed>["'].*)""")


def explain(text: str, toml_error: str) -> str:
    """Name the character that is to blame and say what to do. Empty if there is none. It never quotes the line."""
    at = _culprit(text, _offset(text, toml_error))
    if at is None:
        return ""
    char, line, column = text[at], text.count("\n", 0, at) + 1, at - text.rfind("\n", 0, at)
    name = unicodedata.name(char, "control character").lower()
    return f"line {line} has U+{ord(char):04X} ({name}) in column {column}; {_advice(char)}"


def _offset(text: str, toml_error: str) -> int:
    """Where the parser stopped. Before Python 3.14, only its message tells that."""
    if not (place := re.search(r"\(at line (\d+), column (\d+)\)$", toml_error)):
        return len(text)
    lines_before = text.split("\n")[: int(place[1]) - 1]
    return sum(len(line) + 1 for line in lines_before) + int(place[2]) - 1


def _culprit(text: str, stop: int) -> int | None:
    line_start = text.rfind("\n", 0, stop) + 1
    if stop >= len(text) or text[stop] == "\n":  # a string may have been closed with a curly quote
        start = 0 if stop >= len(text) else line_start  # a '...' string is searched for its end up to the file's end
        return _curly_end_of_string(text, start, stop)
    char = text[stop]
    may_be_part_of_a_secret = char.isalnum() and "=" in text[line_start:stop]
    if char == "`" or not (char.isascii() or may_be_part_of_a_secret):
        return stop
    word = re.split(r"[ \t\n#]", text[stop:], maxsplit=1)[0]  # for a bad value, the parser reports its start
    return next((stop + index for index, one in enumerate(word) if not one.isprintable()), None)


def _curly_end_of_string(text: str, start: int, stop: int) -> int | None:
    """The last curly quote in the first string that is not closed on its line."""
    for token in _COMMENT_OR_STRING.finditer(text, start, stop):
        if token["unclosed"]:
            last_quote = max(text.rfind(quote, *token.span()) for quote in _CURLY_QUOTES)
            return last_quote if last_quote >= 0 else None
    return None


def _advice(char: str) -> str:
    if char == "`":
        return 'delete it if it belongs to a Markdown fence, or else type a straight quote (") in its place'
    if char in _CURLY_QUOTES:
        return 'type a straight quote (") in its place'
    if unicodedata.category(char) == "Zs":
        return "type a plain space in its place"
    if not char.isprintable():
        return "it is invisible, so delete it or type the line again"
    return "outside quotes TOML allows only ASCII, so type it again or put the text in quotes"
