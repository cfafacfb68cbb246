"""Finds the stored version that a `history` value names, and opens it. It runs on the caller's thread."""

from __future__ import annotations

import datetime
import io
import itertools
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any

from feedkit import status
from feedkit._util.lazy import load
from feedkit.cache.catalog.feeds import Catalog
from feedkit.cache.files.objects import blocks
from feedkit.cache.files.staging import Staged, stage
from feedkit.cache.store import Store
from feedkit.errors import CacheError, FeedError, InvalidContent, VersionNotFound
from feedkit.feed_state import Baseline, Content, Feed, Version
from feedkit.records.settings import Envelope, RecordSettings
from feedkit.records.shape import Shape
from feedkit.settings.values import moment
from feedkit.status import HistoryEntry

History = int | str | datetime.date  # names a version
HowToRead = tuple[RecordSettings, Envelope | None]

HELD = "held"  # as `history`, it names the download that waits for `accept`


class FeedStream(io.BufferedReader):
    """A version's bytes, as a seekable binary file. It stays readable if the version is pruned.

    Attributes:
        feed_id: The feed.
        version: Its history entry. The stream that `validate` gets has none yet.
        error: If `stale_ok` has given this version in place of a download, why. Otherwise None.
    """

    version: HistoryEntry
    error: FeedError | None = None

    def __init__(self, file: io.RawIOBase, feed_id: str, name: str, how_to_read: Callable[[], HowToRead]) -> None:
        super().__init__(file)
        self.feed_id, self._name_in_errors, self._how_to_read = feed_id, name, how_to_read

    def records(self) -> Iterator[dict[str, Any]]:
        """Read all records, by the settings that are stored with the feed. It leaves the stream's position alone.

        Returns:
            An iterator of dicts, as in a diff, in the file's order. Keep the stream open while you use it.

        Raises:
            InvalidContent: The rest can't be read as records. The message has the line.
        """
        return itertools.chain.from_iterable(self._lists_of_records())

    def _lists_of_records(self) -> Iterator[list[dict[str, Any]]]:
        load("feedkit.records.reading")
        from feedkit.records.limits import UnreadableRecords
        from feedkit.records.reading import resolve
        from feedkit.records.text import FeedFile

        try:
            with closing(resolve(FeedFile(self), *self._how_to_read())) as reading:
                yield from map(reading.format.parse, reading.batches())
        except UnreadableRecords as error:
            raise unreadable(self.feed_id, self._name_in_errors, error) from None


def how_to_read(feed: Feed) -> HowToRead:
    return feed.record_settings, usual_envelope(feed.baseline)


def usual_envelope(baseline: Baseline | None) -> Envelope | None:
    shape = Shape.from_json(baseline.shape) if baseline else None
    return shape.envelope if shape else None


def unreadable(feed_id: str, name: str, error: Exception) -> InvalidContent:
    return InvalidContent(f"{name} can't be read as records: {error}", feed_id)


def open_version(store: Store, feed_id: str, history: object) -> FeedStream:
    """Raises VersionNotFound, or CacheError if the version's file is damaged or missing."""

    def look_up(catalog: Catalog) -> tuple[Content, HistoryEntry, bool]:
        content, entry = find(catalog, feed_id, history)
        pack = catalog.packs.get(content.name)
        return content, entry, bool(pack and not pack.has_plain)

    tried = None
    while True:
        content, entry, is_only_packed = store.read(look_up)
        plain, unpacked = store.objects.open_sound, store.objects.open_unpacked
        # A plain file that is in the trash is the last resort: on a network mount, it would vanish from the stream.
        for way in (unpacked, plain) if is_only_packed else (plain, unpacked):
            if stream := open_content(store, content, entry, way):
                return stream
        if entry == tried:  # so it was neither pruned nor packed between the two steps
            raise _damaged(entry)
        tried = entry


def _damaged(entry: HistoryEntry) -> CacheError:
    advice = "`check` names the file; copy it from a backup, or download the same content again"
    return CacheError(f"{name_of(entry)} is damaged or missing on disk", entry["feed_id"], advice=advice)


def open_entry(store: Store, entry: HistoryEntry) -> FeedStream:
    """Open what was looked up earlier. Raises VersionNotFound also if "held" names a later download by now."""
    feed_id = entry["feed_id"]
    stream = open_version(store, feed_id, entry["version"])
    if stream.version["checksum"] != entry["checksum"]:
        stream.close()
        raise VersionNotFound(f"{name_of(entry)} was replaced after the call", feed_id)
    return stream


def name_of(entry: HistoryEntry) -> str:
    """For messages."""
    return "the held download" if entry["version"] == HELD else entry["version"]


def open_content(
    store: Store, content: Content, entry: HistoryEntry, way: Callable[[Content], io.FileIO | None] | None = None
) -> FeedStream | None:
    """None if the file is missing or damaged. By default it opens the plain one."""
    try:
        file = (way or store.objects.open_sound)(content)
    except (OSError, CacheError) as error:
        cause = error if isinstance(error, CacheError) else store.folder.error(error)
        raise cause.replace(feed_id=entry["feed_id"]) from error
    if not file:
        return None
    feed_id = entry["feed_id"]
    stream = FeedStream(
        file, feed_id, name_of(entry), lambda: store.read(lambda catalog: how_to_read(catalog.sound_feed(feed_id)))
    )
    stream.version = entry
    return stream


def find(catalog: Catalog, feed_id: str, history: object) -> tuple[Content, HistoryEntry]:
    """Raises VersionNotFound."""
    if history != HELD:
        version = _pick(catalog, feed_id, history)
        return version.content, version.entry(feed_id)
    if held := catalog.sound_feed(feed_id).held:
        return held.content, held.content.entry(feed_id, HELD, held.date)
    raise VersionNotFound("nothing is held", feed_id)


def rollback_target(catalog: Catalog, feed_id: str, history: object) -> int:
    """The version's number. A count must not reach a far older version, such as one that is kept for a reader."""
    if history == HELD:
        raise VersionNotFound("a held download is no version", feed_id, advice="`accept` publishes it")
    number = _pick(catalog, feed_id, history).number
    if isinstance(history, int) and (meant := catalog.versions(feed_id)[0].number - history) != number:
        raise VersionNotFound(
            f"v{meant} is no longer stored", feed_id, advice=f"to go back as far as v{number}, name that version"
        )
    return number


@contextmanager
def staged_copy(store: Store, feed_id: str, number: int) -> Iterator[Staged]:
    """A version's bytes in `work/`, for a rollback. Raises as `open_version` does."""
    with open_version(store, feed_id, f"v{number}") as stream, ExitStack() as cleanup:
        try:
            path = f"{store.folder.work}/{cleanup.enter_context(store.as_owner()).owner}.rollback"
            staged = stage(blocks(stream.fileno(), stream.version["size"]), store.objects, path, None, lambda: None)
            assert staged
            cleanup.callback(staged.discard)
            staged.compare_with_stored_early()
        except OSError as error:
            raise store.folder.error(error).replace(feed_id=feed_id) from error
        if staged.content.checksum != stream.version["checksum"]:
            raise _damaged(stream.version)
        yield staged


def _pick(catalog: Catalog, feed_id: str, history: object) -> Version:
    found, wanted = None, f"{history!r:.80}"
    if isinstance(history, datetime.date) or (isinstance(history, str) and re.match(r"\s*\d{4}-", history)):
        try:
            found, wanted = _newest_at(catalog, feed_id, end_of(history)), f"as of {history!s:.80}"
        except ValueError:
            wanted += ", which is no valid time such as 2026-01-31 or 2026-01-31T03:10:00Z"
    elif isinstance(history, str):
        if by_id := re.fullmatch(r"[vV]([1-9][0-9]{0,17})", history):
            found = catalog.version(feed_id, int(by_id[1]))
        elif re.fullmatch(r"[0-9a-fA-F]{32}", history):
            found = catalog.newest_with_checksum(feed_id, history.lower())
    elif type(history) is int and 0 <= history < 10**9:
        found = catalog.version_before_newest(feed_id, history)
        wanted = f"{history} before the newest" if history else wanted
    if found:
        return found
    raise VersionNotFound(f"no version {wanted}", feed_id, advice=f"stored: {_stored_range(catalog, feed_id)}")


def end_of(time: datetime.date | str) -> float:
    """The first moment after it. A date lasts all day, and a time without a fraction all of its second.

    So a history entry's `date` names the last version of that second. Raises ValueError.
    """
    with suppress(ValueError):
        time = datetime.date.fromisoformat(time.strip()) if isinstance(time, str) else time
    if isinstance(time, datetime.date) and not isinstance(time, datetime.datetime):
        time = datetime.datetime.combine(min(time, datetime.date(9999, 1, 1)), datetime.time(23, 59, 59))
    seconds = moment(time)
    return seconds + (1e-6 if seconds % 1 else 1)


def _newest_at(catalog: Catalog, feed_id: str, end: float) -> Version | None:
    """The version that was the newest just before `end`. None if that one is pruned, or is not known."""
    if not (version := catalog.last_version_before(feed_id, end)):
        return None
    if version.replaced_at is not None:
        return version if version.replaced_at >= end else None
    following = catalog.first_version(feed_id, version.number + 1)
    return version if not following or following.number == version.number + 1 else None


def _stored_range(catalog: Catalog, feed_id: str) -> str:
    oldest, newest = catalog.first_version(feed_id, 0), catalog.version_before_newest(feed_id, 0)
    if not oldest:
        return "none yet"
    since = f"since {status.date(oldest.date)}"
    if not newest or newest == oldest:
        return f"only v{oldest.number}, {since}"
    has_gaps = (count := catalog.count_versions(feed_id)) <= newest.number - oldest.number
    return f"{f'{count} of ' if has_gaps else ''}v{oldest.number} to v{newest.number}, {since}"
