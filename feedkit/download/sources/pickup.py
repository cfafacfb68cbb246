"""Picks a file from a folder and reads it, for the file, FTP, SFTP and S3 sources. Runs on a worker thread.

It finds the newest file that matches the location's pattern, waits until the file stops changing if `settle` is set,
and fails the transfer if the file changes while it is read.
"""

from __future__ import annotations

import fnmatch
import re
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple, Protocol, TypeVar
from urllib.parse import unquote

import attrs

from feedkit.download.sources.base import RACY_SECONDS, SourceReply, SourceRequest
from feedkit.errors import BrokenPipe, FeedNotFound, PermissionDenied, SourceUnavailable

T = TypeVar("T")

MOST_ENTRIES = 100_000
UNFINISHED_SUFFIXES = (".part", ".partial", ".filepart", ".tmp", ".crdownload")
INEXACT_DATE_SECONDS = 2 * 86400  # the largest error of a date that is given in days, in an unknown time zone
RECHECK_SECONDS = 1
REASONS = {
    "missing": r"no such|not found|not exist|n't exist|not find|n't find",
    "denied": r"permission|not permitted|denied|privilege|forbidden",
    "busy": r"in use|busy|\blocked|another process",
}


@attrs.frozen
class Stat:
    """A file's size and modification time. Each is None if the server does not report it."""

    size: int | None = None
    modified: float | None = None
    exact: bool = True  # the date is in UTC and accurate to the second
    tag: str = ""  # that differs for any other content, as an ETag does


class _Candidate(NamedTuple):
    """A file that matches the pattern. Candidates compare field by field, and the greatest is picked."""

    modified: float  # 0 if unknown
    has_size: bool
    sort_name: str
    name: str


class FileAccess(Protocol):
    """The file operations that `pick_up` needs from a source.

    The methods raise FeedErrors. Paths are text, with undecodable bytes as surrogates.
    """

    def listing(self, folder: str) -> Iterable[tuple[str, Stat | None]]:
        """Return a folder's names, except known non-files, each with a Stat if that takes no extra request."""

    def stat(self, path: str) -> Stat | None:
        """Return the file's size and date, or None if there is no such file."""

    def read(self, path: str, offset: int) -> tuple[int, Iterator[bytes]]:
        """Return the starting offset and the bytes from there: `offset`, or 0 if the server can't resume."""


def pick_up(files: FileAccess, request: SourceRequest) -> SourceReply | None:
    """Open the file that the request's location names. Return None if its validators show it unchanged."""
    path, stat = _find(files, request)
    if _validators(path, stat) == request.validators:
        return None
    if request.settings.settle:
        stat = _settle(files, request, path, stat)
    size = stat.size or None  # a server that makes a file as it is read gives its size as 0
    # A later change is sure to alter the date only if the file is already older than RACY_SECONDS.
    trusted = size is not None and (bool(stat.tag) or _least_age(stat) > RACY_SECONDS)
    identity = (path, stat) if trusted else None
    offset, chunks = files.read(path, request.offset if identity and identity == request.identity else 0)
    return SourceReply(
        chunks=_checked_for_changes(files, request, path, stat, chunks, offset),
        size=size,
        offset=offset,
        validators=_validators(path, stat) if trusted else {},
        identity=identity,
        match_date=stat.modified if "*" in request.settings.location.path.rpartition("/")[2] else None,
        proven=stat.size is not None,
    )


def _least_age(stat: Stat) -> float:
    """Return the lowest age in seconds that the file can have, if the server's clock is right."""
    return 0 if stat.modified is None else time.time() - stat.modified - (0 if stat.exact else INEXACT_DATE_SECONDS)


def _validators(path: str, stat: Stat) -> dict[str, str]:
    return {"file": f"{zlib.crc32(ascii(path).encode()) & 0xFFFFFF:x} {stat.size} {stat.modified} {stat.tag}".rstrip()}


def _find(files: FileAccess, request: SourceRequest) -> tuple[str, Stat]:
    """Return the path and Stat of the named file, or of the newest match if the name has a `*`."""
    location = request.settings.location
    raw_folder, slash, raw_name = location.path.rpartition("/")
    folder = _unquoted(raw_folder + slash)
    if "*" not in raw_name:
        path = folder + _unquoted(raw_name)
        if not raw_name or not (stat := files.stat(path)):
            raise not_found(location)
        return path, stat
    # Only * is special, since ? and [ occur in real names.
    glob = "*".join(re.sub(r"[*?[]", r"[\g<0>]", _unquoted(part)) for part in raw_name.split("*"))
    matches = [(name, stat) for name, stat in limit_entries(files.listing(folder), location) if _matches(name, glob)]
    found = []
    for name, stat in matches:
        request.job.raise_if_stopped()
        if stat := stat or files.stat(folder + name):
            found.append(_Candidate(stat.modified or 0, stat.size is not None, _natural_sort_key(name), name))
    if not found:
        raise FeedNotFound(f"no file at {location} matches the pattern", advice="check `location`", setting="location")
    if len(found) > 1 and not max(found).modified:
        raise SourceUnavailable(f"{location} gives no dates, so no match is the newest", advice="name one file")
    sized = [match for match in found if match.modified and match.has_size]  # an entry with no size may be a folder
    path = folder + max(sized or found).name
    if not (stat := files.stat(path)):
        raise changed_while_read(location)
    return path, stat


def _unquoted(encoded: str) -> str:
    return unquote(encoded, errors="surrogateescape")


def encodings_of(name: str) -> list[bytes]:
    """Return the byte strings under which a server may store a name: UTF-8, then Latin-1."""
    found = [name.encode(errors="surrogateescape")]
    with suppress(UnicodeError):
        found.append(name.encode("latin-1"))
    return list(dict.fromkeys(found))


def decode_name(name: bytes) -> str:
    try:
        return name.decode()
    except UnicodeError:
        return name.decode("latin-1")


def refusal_reasons(text: str, path: str) -> set[str]:
    """Return the keys of REASONS that a server's error text matches, ignoring words that only repeat the path."""
    for part in sorted(path.split("/"), key=len, reverse=True):
        if any(re.search(words, part, re.I) for words in REASONS.values()):
            text = text.replace(part, "", 1)
    return {reason for reason, words in REASONS.items() if re.search(words, text, re.I)}


def _matches(name: str, glob: str) -> bool:
    hidden = name.startswith(".") and not glob.startswith(".")
    unfinished = name.lower().endswith(UNFINISHED_SUFFIXES) and not glob.lower().endswith(UNFINISHED_SUFFIXES)
    return fnmatch.fnmatchcase(name, glob) and not (hidden or unfinished or re.search(r"[/\r\n\0]", name))


def _natural_sort_key(name: str) -> str:
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(30), name)


def _settle(files: FileAccess, request: SourceRequest, path: str, stat: Stat) -> Stat:
    """Wait until the file has been unchanged for `settle` seconds, going by its date or by polling it."""
    settle, location = request.settings.settle, request.settings.location
    if stat == Stat():
        files.read(path, 0)  # the file is probably missing, and then this raises the right error
        raise SourceUnavailable(f"{location} gives neither size nor date", advice="`settle` cannot work, so remove it")
    # Poll even a file with an old date once: clocks can be wrong, and some servers date an upload only at its end.
    wait = max(settle - max(0, _least_age(stat) - 1), min(settle, RECHECK_SECONDS))
    until = time.monotonic() + wait
    while (left := until - time.monotonic()) > 0:
        request.job.sleep(min(left, max(settle / 20, RECHECK_SECONDS), 30))
        if (latest := files.stat(path)) is None or latest == Stat():
            raise changed_while_read(location)
        if latest != stat:
            until, stat = time.monotonic() + settle, latest
    return stat


def _checked_for_changes(
    files: FileAccess, request: SourceRequest, path: str, before: Stat, chunks: Iterator[bytes], position: int
) -> Iterator[bytes]:
    """Yield the chunks, and raise if the file outgrows `before` or has another size or date at the end."""
    for chunk in chunks:
        position += len(chunk)
        if before.size and position > before.size:
            finding = f"the file at {request.settings.location} changed while it was read, or is larger than listed"
            raise BrokenPipe(
                finding, advice="set `settle` to wait, or tell its owner", setting="settle", transient=True
            )
        yield chunk
    if files.stat(path) not in (None, Stat(), before):  # a server may remove a file once it is read
        raise changed_while_read(request.settings.location)


def limit_entries(entries: Iterable[T], source: object) -> Iterator[T]:
    for count, entry in enumerate(entries):
        if count == MOST_ENTRIES:
            raise SourceUnavailable(f"the folder at {source} has over {MOST_ENTRIES} entries", advice="name one file")
        yield entry


def not_found(source: object) -> FeedNotFound:
    return FeedNotFound(f"{source} has no such file", advice="check `location`", setting="location")


def denied(source: object) -> PermissionDenied:
    return PermissionDenied(f"{source} does not let us read the file", advice="ask its owner for access")


def changed_while_read(source: object) -> BrokenPipe:
    return BrokenPipe(
        f"the file at {source} changed while it was read",
        advice="set `settle` to wait",
        setting="settle",
        transient=True,
    )
