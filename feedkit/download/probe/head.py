"""Turns the start of what a probe received into text that is safe to show. Runs on the caller's thread."""

from __future__ import annotations

import codecs
import io
from collections.abc import Collection
from contextlib import closing, suppress

import attrs

from feedkit.download.masking import Masker
from feedkit.download.transcript import MOST_BYTES, Transcript
from feedkit.errors import FeedError
from feedkit.records.text import start_as_text
from feedkit.settings import values
from feedkit.settings.feed import Settings
from feedkit.unpack.unpack import Unpacker

HEAD_BYTES = 2048


def start_of_answer(transcript: Transcript, settings: Settings) -> bytes:
    """The start of an answer that did not become a file, without the transport's encodings if they can be undone."""
    unpacker = Unpacker(attrs.evolve(settings, unpack=False, max_size=1 << 30), io.BytesIO, lambda: None)
    start = b""
    with suppress(FeedError), closing(unpacker.unpack([transcript.body], transcript.coding)) as chunks:
        while len(start) < MOST_BYTES and (chunk := next(chunks, b"")):
            start += chunk
    return start[:MOST_BYTES] or transcript.body or transcript.ftp_reply.encode("latin-1")


def head(start: bytes, likely_encoding: str | None, secrets: Collection[str]) -> str:
    """Decode `start`, and return its first HEAD_BYTES with the secrets masked."""
    encoding = start_as_text(start[:HEAD_BYTES], _if_it_keeps_ascii(likely_encoding))[1]
    # A server may repeat a secret's bytes as they came, whatever the encoding of the rest.
    misread = {
        secret.encode(sent, "replace").decode(read, "replace")
        for secret in secrets
        if not secret.isascii()
        for sent in ("utf-8", "latin-1")
        for read in (encoding, "latin-1")
    }
    text, shown = (_decoded(data, encoding) for data in (start, start[:HEAD_BYTES]))
    return Masker({*secrets, *misread}).masked(text, len(shown), may_be_cut=True)[:HEAD_BYTES]


def _if_it_keeps_ascii(encoding: str | None) -> str | None:
    """In any other, the secrets would not be found."""
    with suppress(ValueError):
        return encoding if "ascii".encode(values.encoding(encoding)) == b"ascii" else None
    return None


def _decoded(data: bytes, encoding: str) -> str:
    """A character that is cut in two at the end is left out."""
    return codecs.getincrementaldecoder(encoding)("replace").decode(data).removeprefix("\ufeff")
