"""Update, a version that an importer is to read. runs.py hands these out. Any thread may use one."""

from __future__ import annotations

import itertools
import json
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

from feedkit._util.lazy import load
from feedkit.cache.catalog.feeds import Catalog
from feedkit.cache.importers import readers
from feedkit.cache.importers.readers import Taken
from feedkit.cache.importers.runs import Run, commit
from feedkit.cache.versions.streams import FeedStream, open_version
from feedkit.errors import CacheError, InvalidContent, VersionNotFound
from feedkit.feed_state import Position
from feedkit.status import Change, HistoryEntry

if TYPE_CHECKING:
    from feedkit.cache.versions.diffs import VersionPair

LOOK_FOR_TAKEOVER = 1  # seconds between looks, during a diff


class Update:
    """A version that a reader has not finished. `FeedCache.updates` makes these.

    Any thread may use it. Once its feed has been taken over, its methods raise VersionNotFound.

    Attributes:
        feed_id: The feed.
        version: The history entry of the version to import.
    """

    def __init__(self, run: Run, taken: Taken) -> None:
        self.feed_id = feed_id = taken.feed_id
        self.version: HistoryEntry = taken.version.entry(feed_id)
        self._store, self._reader, self._taken = run.store, run.wanted.reader, taken
        self._run: Run | None = run  # until `done`. This reference keeps the run's lock, and so the feed, ours.
        self._previous = taken.previous.entry(feed_id) if taken.previous else None
        self._has_checked_previous = False
        self._may_have_written = False  # the importer has been given something to write to its table
        self._diffed_by: set[str] = set()  # the keys of the diffs that it has taken to their end
        self._last_diff_broke_off = False

    def __repr__(self) -> str:
        previous = self._previous["version"] if self._previous else "nothing"
        return f"<Update of {self.feed_id!r} from {previous} to {self.version['version']}>"

    @property
    def previous(self) -> HistoryEntry | None:
        """The history entry of the last version that this reader finished, or None.

        It is None whenever a diff from that version could leave your table wrong. Then delete the feed's rows first.
        """
        if self._previous and not self._has_checked_previous:
            if not self._can_diff_from(self._previous):
                self._change_position(readers.drop_previous)
                self._previous = None
            self._has_checked_previous = True
        self._may_have_written |= self._previous is None
        return self._previous

    def _can_diff_from(self, previous: HistoryEntry) -> bool:
        try:
            open_version(self._store, self.feed_id, previous["version"]).close()
        except (CacheError, VersionNotFound) as error:
            if error.transient:
                raise
            return False
        if self._taken.diffed_by:  # so it has been read with these settings
            return True
        load("feedkit.cache.versions.diffs")
        from feedkit.cache.versions import diffs

        # A feed without records, such as an image, keeps its `previous`, since nobody asks it for a diff.
        is_readable = partial(diffs.is_readable, self._store, how_to_read=self._taken.how_to_read)
        return is_readable(previous) or not is_readable(self.version)

    def _change_position(self, change: Callable[[Catalog, Position], None]) -> Position | None:
        """None, and nothing is changed, if the feed has been taken over."""
        changed: Position | None = None

        def work(catalog: Catalog) -> Position | None:
            nonlocal changed
            if changed and changed == catalog.positions.of_feed(self.feed_id).get(self._reader):
                return changed  # this is the second try, and the first was committed although it raised
            if changed := self._position(catalog):
                change(catalog, changed)
            return changed

        return commit(self._store, work)

    def open(self) -> FeedStream:
        """Open the version.

        Returns:
            Its bytes. Close the stream when you are done.

        Raises:
            CacheError: Its file is damaged or missing.
        """
        self._require_current()
        self._may_have_written = True
        return open_version(self._store, self.feed_id, self.version["version"])

    def diff(self, key: str | Sequence[str] | None = None) -> Iterator[Change]:
        """Compare the version with `previous`, as `FeedCache.diff` does. Without one, all records are added.

        After a crash the same changes come again, so apply each in such a way that applying it twice does no harm.

        Args:
            key: The field, or the fields, that identify a record. By default the feed's `key` setting.

        Returns:
            An iterator of `{"change", "key", "old", "new"}`.

        Raises:
            InvalidContent: A version can't be read as records, or lacks the key. No change has been yielded then.
            VersionNotFound: The last diff had another key. The feed's next update has no `previous`.
            CacheError: A version's file is damaged or missing.
        """
        load("feedkit.cache.versions.diffs")
        from feedkit.cache.versions import diffs

        self._require_current()
        stored_settings, usual = self._taken.how_to_read
        pair = diffs.VersionPair(self.previous, self.version, diffs.with_key(stored_settings, key), usual)
        written_key = json.dumps(pair.settings.key)
        self._may_have_written = self._last_diff_broke_off = True
        changes = self._changes(pair, written_key)
        if first := next(changes, None):
            if self._run and not self._change_position(readers.begin):
                raise self._taken_over()
            looked_at = time.monotonic()
            for change in itertools.chain([first], changes):
                if time.monotonic() - looked_at > LOOK_FOR_TAKEOVER:
                    self._note_any_takeover()
                    looked_at = time.monotonic()
                yield change
            self._note_any_takeover()
        self._diffed_by.add(written_key)
        self._last_diff_broke_off = False

    def _note_any_takeover(self) -> None:
        """`done` would do it too, but the importer may die before it calls that."""
        if self._run and not self._store.read(self._position):
            self._start_afresh()

    def _changes(self, pair: VersionPair, written_key: str) -> Iterator[Change]:
        """The diff. If `previous` does not fit the key that was passed, it raises and has the feed start afresh."""
        load("feedkit.cache.versions.diffs")
        from feedkit.cache.versions import diffs

        next_time = "the next call of `updates` starts this feed afresh"
        used = set(self._taken.diffed_by) - {json.dumps(None)}
        if pair.old and pair.settings.key and used and written_key not in used and not self._diffed_by:
            self._start_afresh()
            raise VersionNotFound("the last diff had another key", self.feed_id, advice=next_time)
        try:
            yield from diffs.changes(self._store, pair)
        except InvalidContent as error:
            if pair.old and diffs.is_readable(self._store, pair.new, (pair.settings, pair.usual)):
                self._start_afresh()
                raise error.with_advice(next_time) from None
            raise

    def done(self) -> None:
        """Record that this version is imported, so that it does not come again. Call it after your own commit.

        After a diff that raised or was left unfinished, this skips the version, and the next update has no `previous`.

        Raises:
            VersionNotFound: The feed has been taken over. If you may have written to it, it is imported afresh.
            CacheError: The catalog can't be written.
        """
        if not (run := self._run):
            return
        diffed_by = None if self._last_diff_broke_off else tuple(sorted(self._diffed_by))
        finish = partial(readers.finish, wanted=run.wanted, number=self._taken.version.number, diffed_by=diffed_by)
        if not (run.allows_this_thread() and (position := self._change_position(finish))):
            raise self._taken_over()
        self._run = None
        run.note_done(self.feed_id, position.since)

    def _position(self, catalog: Catalog) -> Position | None:
        """None if the feed has been taken over.

        It is no takeover if the same thread has called `updates` again, got an equal update, and dropped it.
        """
        position = catalog.positions.of_feed(self.feed_id).get(self._reader)
        if not position or position.holder == self._taken.holder:
            return position
        previous_number = self._taken.previous.number if self._taken.previous else 0
        is_alike = (position.taken, position.previous) == (self._taken.version.number, previous_number)
        is_alike &= catalog.feed(self.feed_id).record_settings == self._taken.how_to_read[0]
        was_replaced = self._run and self._run.was_replaced
        return position if was_replaced and is_alike and not catalog.alive(position.holder) else None

    def _require_current(self) -> None:
        if self._run and not (self._run.allows_this_thread() and self._store.read(self._position)):
            raise self._taken_over()

    def _taken_over(self) -> VersionNotFound:
        """What this importer has written may stand over the newer records of the one that took its place."""
        if self._may_have_written:
            self._start_afresh()
            self._may_have_written = False
        problem = "this update was taken over, by a call of `updates` in this or another process, or by `forget_reader`"
        return VersionNotFound(problem, self.feed_id)

    def _start_afresh(self) -> None:
        commit(self._store, lambda catalog: readers.start_afresh(catalog, self._reader, self.feed_id))
