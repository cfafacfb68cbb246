"""Defines the interface that every source implements. Sources run on a worker thread.

A source is a function that takes a SourceRequest and returns a context manager. That yields a SourceReply, or None if
the file has not changed. Leaving the context releases the connection.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

import attrs

from feedkit.download.job import Job
from feedkit.errors import PermissionDenied
from feedkit.settings.feed import Settings
from feedkit.settings.location import Location

if TYPE_CHECKING:
    from feedkit.download.sources.http.client import Connections

CHUNK = 1 << 19
# A file written this soon before a fetch can change again without its date changing.
RACY_SECONDS = 2


class DeniedOrMissing(PermissionDenied):
    """The source gives one answer for a file that we may not read and for one that is not there."""


@attrs.frozen
class SourceRequest:
    """What a source is asked to fetch."""

    connections: Connections  # for sources that speak HTTP
    settings: Settings
    # Lets another thread stop the source. The source passes each socket to `job.watch`, so that a stop shuts it down
    # and wakes a blocked call. That looks like a clean end of the data, so call `job.raise_if_stopped` after it.
    job: Job
    validators: Mapping[str, str] = {}  # from an earlier reply; the source yields None if they still match the file
    offset: int = 0  # where to resume if the file still has this `identity`; otherwise the source sends all of it
    identity: object = None  # from the reply whose transfer broke off
    # Facts that were stored with the feed's last transfer, such as the day of a dated file. Unlike validators, they
    # also count for a forced download. The source may add to them.
    notes: dict[str, str] = attrs.Factory(dict)
    cookies: Any = None  # from an earlier WebAnswer of the same origin


@attrs.frozen(kw_only=True)
class WebAnswer:
    """What it takes to go on from an HTTP answer, to its next page, a link in it, or its checksum."""

    at: Location  # after any redirects
    headers: Mapping[str, str]
    cookies: Any  # the jar, with all that the login has set
    may_lead_to_private: Callable[[], bool]  # whether an address that it names may be private


@attrs.frozen(kw_only=True)
class SourceReply:
    """An open transfer. `chunks` raises a transient FeedError if it breaks off or the file changes meanwhile."""

    web: WebAnswer | None = None  # on HTTP
    chunks: Iterator[bytes]  # as they arrive, at most about CHUNK each
    size: int | None = None  # of the whole file
    offset: int = 0  # where `chunks` begins: the request's offset, or 0
    validators: Mapping[str, str] = {}  # stored in the cache, so never a path; empty if they can't be trusted
    identity: object = None  # differs for any other file or version; None if the transfer can't be resumed
    match_date: float | None = None  # when the file was modified, if it was picked as a pattern's newest match
    proven: bool = True  # whether a clean end of `chunks` proves that all has arrived
    coding: str = ""  # the encodings that the transport claims to have added, in that order, with spaces between
    overran: Callable[[], bool] = bool  # after the end: whether more came than was announced


Source = Callable[[SourceRequest], AbstractContextManager[SourceReply | None]]
