"""From a feed id to its settings. Runs on the caller's thread.

`feeds` is asked first, then `feeds_from`, then the config server. `feeds` and a function in `feeds_from` are local
config. A table and the config server are not trusted with this machine's files, secrets and network.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from feedkit.config import merging, problems
from feedkit.config.feeds_from import FeedsFunction, TableFile
from feedkit.config.problems import parse_untrusted
from feedkit.config.table_rows import FeedRow
from feedkit.errors import ConfigError, FeedError, SourceUnavailable, UnknownFeed, UriMissing
from feedkit.settings.feed import Settings, config_error, feed_id_of, parse
from feedkit.settings.location import Location, host_of

if TYPE_CHECKING:
    from feedkit.config.server import ConfigServer

Feeds = Mapping[Any, Any] | Callable[[str], Any]
MOST_LOOK_UPS = 50  # for the `configured` of one list. Each may be a query or a request.
_NONE: Mapping[Any, object] = {}

log = logging.getLogger("feedkit")


class FeedDirectory:
    """An entry is what local config or a table says of one feed: a location, a table of settings, or a FeedRow."""

    def __init__(
        self,
        feeds: Feeds | None,
        feeds_from: TableFile | FeedsFunction | None,
        defaults: object,
        server: ConfigServer | None,
        base: Path,
        tolerate_bad_feeds: bool,
    ) -> None:
        if not (feeds is None or isinstance(feeds, Mapping) or callable(feeds)):
            raise ConfigError("feeds must map feed ids to settings, or be a callable")
        self._feeds = {} if feeds is None else feeds
        self._feeds_from, self._server, self._base = feeds_from, server, base
        self._defaults = parse({} if defaults is None else defaults, None, base)
        errors = [error for key, entry in self._fixed().items() if (error := self._first_error(key, entry))]
        if errors and not tolerate_bad_feeds:
            raise problems.as_one_error(errors)
        self._bad_at_start = {error.feed_id for error in errors}
        self._found_good: dict[str, object] = {}  # entries of `feeds_from`, so that no list parses them again

    @property
    def may_be_slow(self) -> bool:
        """Whether a look-up may wait for a server or a database."""
        return self._server is not None or isinstance(self._feeds_from, FeedsFunction)

    def all_problems(self, read_secrets: bool) -> Iterator[FeedError]:
        """Yield all that is wrong with the entries. The config server is not asked."""
        unreadable_defaults = list(problems.unreadable(self._defaults, None)) if read_secrets else []
        yield from unreadable_defaults
        for feed_id, entry in self._entries(tolerant=True).items():
            errors: list[FeedError] = []
            if isinstance(entry, FeedRow):
                errors += filter(None, [self._first_error(feed_id, entry)])
            else:
                parsed, bad_values = problems.parse_leniently(entry, feed_id, self._base)
                errors += [*bad_values, *(problems.unreadable(parsed, feed_id) if read_secrets else ())]
            yield from errors
            if read_secrets and not errors and not unreadable_defaults:
                try:
                    self.settings(feed_id, None)  # some problems show only in a secret's text, or with the defaults
                except FeedError as error:
                    yield error
        yield from self.unlisted()

    def unlisted(self) -> Iterator[FeedError]:
        """The errors that no feed's status can show: for an id that is not valid, or an unreadable `feeds_from`."""
        keys = list(self._fixed())
        with suppress(FeedError):
            keys += self._changing()
            if isinstance(self._feeds_from, TableFile):
                for row in self._feeds_from.table().rows_without_id:
                    yield ConfigError(f"{self._place_of(row)}: {row.problem}")
        yield from filter(None, [self.unreadable_source()])
        for key in keys:
            try:
                feed_id_of(key)
            except ConfigError as error:
                yield error

    def unreadable_source(self) -> FeedError | None:
        """Why `feeds_from` has given no feeds yet."""
        try:
            self._changing()
        except FeedError as error:
            return error
        return None

    def errors(self, feed_ids: Iterable[str]) -> dict[str, FeedError]:
        """Of those among these feeds whose entry is bad."""
        if not (self._bad_at_start or self._feeds_from):
            return {}
        errors = {}
        for feed_id, entry, is_fixed in self._entries_of(feed_ids):
            if feed_id in self._bad_at_start if is_fixed else entry != self._found_good.get(feed_id):
                if error := self._first_error(feed_id, entry):
                    errors[feed_id] = error
                else:
                    self._found_good[feed_id] = entry
        return errors

    def hosts(self, feed_ids: Collection[str]) -> dict[str, str | None]:
        """Has those of these feeds that are configured, or may be. A host is None if no entry names it plainly."""
        found = {feed_id: host_of(_location_in(entry)) for feed_id, entry, _ in self._entries_of(feed_ids)}
        others = [feed_id for feed_id in feed_ids if feed_id not in found]
        if len(others) <= MOST_LOOK_UPS:
            return found | dict.fromkeys(filter(self._may_have, others))
        with suppress(FeedError):
            if not callable(self._feeds) and (not self._server or self._server.has_index):
                others = list(set(self.ids()).intersection(others))
        return found | dict.fromkeys(others)

    def ids(self, *, tolerant: bool = False) -> list[str]:
        """The ids that can be listed: a callable's can't. If `tolerant`, what can't be read now has none."""
        ids = list(self._entries(tolerant))
        try:
            ids += self._server.ids() if self._server else []
        except SourceUnavailable:
            if not tolerant:
                raise
        return list(dict.fromkeys(ids))

    def require(self, feed_id: str) -> None:
        """Raise UnknownFeed unless the id is configured."""
        if self._entry(feed_id) is None and (not self._server or self._server.feed(feed_id) is None):
            raise _unknown(feed_id)

    def settings(self, feed_id: str, uri: str | None) -> Settings:
        """The feed's settings, with its secrets read."""
        defaults, found = self._defaults, None
        with self._naming_the_row(entry := self._entry(feed_id)):
            if entry is not None:
                found = self._parsed(feed_id, entry)
            elif self._server:
                found = self._server.feed(feed_id)
            if found is None and uri is None:
                raise _unknown(feed_id)
            if found is not None and (entry is None or isinstance(entry, FeedRow)):
                defaults = merging.for_untrusted_config(defaults)
            merged = merging.merge(feed_id, defaults, found or {}, self._base)
            configured: Location | None = merged.get("location")
            if configured is None and uri is None:
                raise _no_location(feed_id)
        if uri is not None:
            merged = merging.with_uri(feed_id, merged, uri, self._base)
        return merging.as_settings(merged, configured=found is not None, configured_location=configured)

    def settings_with(self, feed_id: str, overrides: Mapping[str, Any]) -> Settings:
        """The feed's settings with these on top."""
        defaults, given = self._defaults, parse(overrides, feed_id, self._base)
        if isinstance(entry := self._entry(feed_id), FeedRow):
            with self._naming_the_row(entry):
                own = self._parsed(feed_id, entry.without(given))
            defaults, given = merging.for_untrusted_config(defaults), parse_untrusted(feed_id, overrides, is_table=True)
        elif entry is not None:
            if isinstance(entry, str):
                entry = {"location": entry}
            own, errors = problems.parse_leniently(entry, feed_id, self._base)
            if errors and isinstance(entry, Mapping):  # an override may take the place of a bad value
                parse({key: value for key, value in entry.items() if key not in given}, feed_id, self._base)
            elif errors:
                raise errors[0]
        elif self._server and (found := self._server.feed(feed_id)) is not None:
            defaults, own, given = merging.for_untrusted_config(defaults), found, parse_untrusted(feed_id, overrides)
        elif "location" in given:
            defaults, own = merging.without_credentials(defaults), {}
        else:
            raise _unknown(feed_id)
        merged = merging.with_overrides(feed_id, defaults, own, given, self._base)
        if "location" not in merged:
            raise _no_location(feed_id)
        return merging.as_settings(merged, configured_location=merged["location"])

    def _fixed(self) -> Mapping[Any, object]:
        return self._feeds if isinstance(self._feeds, Mapping) else _NONE

    def _changing(self) -> Mapping[Any, object]:
        """Raises if `feeds_from` has never been read."""
        return self._feeds_from.feeds() if self._feeds_from else _NONE

    def _entries(self, tolerant: bool) -> dict[str, object]:
        """By id, without those whose id is not valid."""
        listed, entries = list(self._fixed().items()), dict[str, object]()
        with suppress(FeedError) if tolerant else nullcontext():
            listed += self._changing().items()
        for key, entry in listed:
            try:
                entries.setdefault(feed_id_of(key), entry)
            except ConfigError:
                continue
        return entries

    def _entries_of(self, feed_ids: Iterable[str]) -> Iterator[tuple[str, object, bool]]:
        """Those that take no look-up, each with whether it is in `feeds`."""
        fixed, changing = self._fixed(), _NONE
        with suppress(FeedError):
            changing = self._changing()
        for feed_id in feed_ids:
            if (entry := _entry_in(fixed, feed_id)) is not None:
                yield feed_id, entry, True
            elif (entry := _entry_in(changing, feed_id)) is not None:
                yield feed_id, entry, False

    def _entry(self, feed_id: str) -> object:
        entry = _entry_in(self._feeds, feed_id) if isinstance(self._feeds, Mapping) else self._feeds(feed_id)
        return _entry_in(self._changing(), feed_id) if entry is None else entry

    def _may_have(self, feed_id: str) -> bool:
        try:
            self.require(feed_id)
        except UnknownFeed:
            return False
        except Exception:  # a list must not fail because the user's callable or the config server does
            log.debug("feed %r could not be looked up", feed_id, exc_info=True)
        return True

    def _parsed(self, feed_id: str, entry: object) -> dict[str, Any]:
        if not isinstance(entry, FeedRow):
            return parse(entry, feed_id, self._base)
        if entry.problem:
            raise config_error(feed_id, entry.problem)
        try:
            return parse_untrusted(feed_id, entry.settings(), is_table=True)
        except ValueError as error:
            raise config_error(feed_id, str(error)) from None

    def _first_error(self, key: object, entry: object) -> FeedError | None:
        try:
            with self._naming_the_row(entry):
                self._parsed(feed_id_of(key), entry)
        except FeedError as error:
            return error
        return None

    @contextmanager
    def _naming_the_row(self, entry: object) -> Iterator[None]:
        try:
            yield
        except FeedError as error:
            if isinstance(entry, FeedRow):
                raise error.replace(finding=f"{self._place_of(entry)}: {error.finding}") from None
            raise

    def _place_of(self, row: FeedRow) -> str:
        assert isinstance(self._feeds_from, TableFile)
        return f"line {row.line} of {self._feeds_from.name}"


def _entry_in(entries: Mapping[Any, object], feed_id: str) -> object:
    entry = entries.get(feed_id)
    if entry is None and feed_id.removeprefix("-").isdecimal() and str(int(feed_id)) == feed_id:
        return entries.get(int(feed_id))
    return entry


def _location_in(entry: object) -> str:
    """Empty unless it stands there as text."""
    if isinstance(entry, str):
        return entry
    settings = entry.cells if isinstance(entry, FeedRow) else entry
    location = settings.get("location") if isinstance(settings, Mapping) else None
    return location if isinstance(location, str) else ""


def _no_location(feed_id: str) -> UriMissing:
    return UriMissing("it has no `location`", feed_id, advice="configure one, or pass `uri`")


def _unknown(feed_id: str) -> UnknownFeed:
    return UnknownFeed("nobody configured this id", feed_id, advice="add it to `feeds`, or pass `uri`", own_fault=True)
