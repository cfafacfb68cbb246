"""Escapes each stray `&` in XML, at which a parser would stop or drop text. Runs on the calling thread."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from feedkit.records.limits import LONGEST_VALUE, record_too_long

_STANDARD_ENTITIES = {b"amp", b"lt", b"gt", b"quot", b"apos"}
_DECLARED_ENTITY = re.compile(rb"""<!ENTITY\s+([^\s%]{1,200})\s+["']""")

# In these sections an `&` means nothing special. Each is given by its opening and its end.
_SECTIONS = {b"<![CDATA[": b"]]>", b"<!--": b"-->", b"<?": b"?>"}
_OPENING_OR_AMPERSAND = re.compile(
    rb"<!\[CDATA\[|<!--|<\?|&(?!amp;|lt;|gt;|#\d+;|#x[\da-fA-F]+;)(?:(?P<entity>[^\s&;<>]{1,200});)?"
)


def with_stray_ampersands_escaped(chunks: Iterable[bytes], head: bytes) -> Iterator[bytes]:
    """An entity that `head` does not declare, such as `&nbsp;`, counts as stray, and so stays as it is written."""
    entities = _STANDARD_ENTITIES.union(_DECLARED_ENTITY.findall(head))
    section_end = b""  # of the section that is open
    for piece in _cut_after_tags(chunks):
        if not section_end and not any(mark in piece for mark in (b"&", b"!", b"?")):  # far faster than the search
            yield piece
            continue
        parts, copied, position = [], 0, 0
        while True:
            if section_end:
                if (position := piece.find(section_end, position)) < 0:
                    break
                section_end = b""
            if not (found := _OPENING_OR_AMPERSAND.search(piece, position)):
                break
            position = found.end()
            if found[0] in _SECTIONS:
                section_end = _SECTIONS[found[0]]
            elif found["entity"] not in entities:
                parts.append(piece[copied : found.start() + 1])
                copied = found.start() + 1
        yield b"amp;".join([*parts, piece[copied:]])


def _cut_after_tags(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Pieces that end in `>`, so that none ends inside an entity, or inside a section's opening or end."""
    rest = b""
    for chunk in chunks:
        piece, bracket, rest = (rest + chunk).rpartition(b">")
        if len(rest) > LONGEST_VALUE:
            raise record_too_long(LONGEST_VALUE)
        yield piece + bracket
    yield rest
