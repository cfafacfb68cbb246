"""The protocol that every source follows. All of it runs on a worker thread."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager

import attrs

from feedkit.download.job import Job
from feedkit.settings.feed import Settings

CHUNK = 1 << 19
# A file written this soon before a fetch can change again without its date changing.
RACY_SECONDS = 2


@attrs.frozen
class SourceRequest:
    """What to fetch."""

    settings: Settings
    job: Job
    validators: Mapping[str, str] = {}  # from an earlier Reply: answer None if they still hold
    offset: int = 0  # continue here if the file still has this `identity`; otherwise send all of it
    identity: object = None


@attrs.frozen(kw_only=True)
class SourceReply:
    """An open transfer. `chunks` raises a transient FeedError if it breaks off or the file changes under it."""

    chunks: Iterator[bytes]  # as they arrive, at most about CHUNK each
    size: int | None = None  # of the whole file
    offset: int = 0  # where `chunks` begins: the Ask's offset, or 0
    validators: Mapping[str, str] = {}  # stored in the cache, so never a path; empty if they can't be trusted
    identity: object = None  # tells this very file from any other; None if the transfer can't be resumed
    proven: bool = True  # whether a clean end of `chunks` proves that all has arrived
    coding: str = ""  # a compression that the transport claims to have added
    overran: Callable[[], bool] = bool  # after the end: whether more came than was announced


Source = Callable[[SourceRequest], AbstractContextManager[SourceReply | None]]
