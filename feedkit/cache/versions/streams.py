"""Finds the stored version that a `history` value names, and opens it. It runs on the caller's thread."""

from __future__ import annotations

import io
import itertools
import re
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from typing import Any

from feedkit.cache.catalog.feeds import Catalog
from feedkit.cache.store import Store
from feedkit.errors import CacheError, InvalidContent, VersionNotFound
from feedkit.feed_state import Baseline, Content, Feed, Version
from feedkit.records.limits import UnreadableRecords
from feedkit.records.reading import resolve
from feedkit.records.settings import Envelope, RecordSettings
from feedkit.records.shape import Shape
from feedkit.records.text import FeedFile
from feedkit.status import HistoryEntry

HowToRead = tuple[RecordSettings, Envelope | None]

HELD = "held"  # as `history`, it names the download that waits for `accept`


class FeedStream(io.BufferedReader):
    """A version's bytes, as a seekable binary file. It stays readable if the version is pruned.

    Attributes:
        feed_id: The feed.
        version: Its history entry. The stream that `validate` gets has none yet.
    """

    version: HistoryEntry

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
    tried = None
    while True:
        content, entry = store.read(lambda catalog: find(catalog, feed_id, history))
        if stream := open_content(store, content, entry):
            return stream
        if entry == tried:  # so it was not pruned between the two steps
            raise CacheError(
                f"{name_of(entry)} is damaged or missing on disk",
                feed_id,
                advice="downloading the same content again repairs it",
            )
        tried = entry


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


def open_content(store: Store, content: Content, entry: HistoryEntry) -> FeedStream | None:
    """None if the file is missing or damaged."""
    try:
        file = store.objects.open_sound(content)
    except OSError as error:
        feed_id, cause = entry["feed_id"], store.folder.error(error)
        raise CacheError(cause, feed_id, transient=cause.transient) from error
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


def _pick(catalog: Catalog, feed_id: str, history: object) -> Version:
    by_id = isinstance(history, str) and re.fullmatch(r"[vV]([1-9][0-9]{0,17})", history)
    if by_id and (version := catalog.version(feed_id, int(by_id[1]))):
        return version
    versions = catalog.versions(feed_id)
    if isinstance(history, str):
        for version in versions:
            if history.lower() == version.content.checksum:
                return version
    elif type(history) is int and history >= 0:
        with suppress(IndexError):
            return versions[history]
    stored = f"v{versions[-1].number} to v{versions[0].number}" if versions else "none yet"
    if len(versions) == 1:
        stored = f"only v{versions[0].number}"
    wanted = f"{history} before the newest" if type(history) is int and 0 < history < 10**9 else f"{history!r:.80}"
    raise VersionNotFound(f"no version {wanted}", feed_id, advice=f"stored: {stored}")
