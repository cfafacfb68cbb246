"""From a feed id to its settings: local config first, then the config server. Runs on the caller's thread."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from feedkit.config import problems
from feedkit.config.server import ConfigServer, parse_untrusted
from feedkit.errors import ConfigError, FeedError, SourceUnavailable, UnknownFeed, UriMissing
from feedkit.feed_state import Outcome
from feedkit.settings import suppliers
from feedkit.settings.feed import CREDENTIALS, DECLARED, Settings, config_error, feed_id_of, parse, public_headers
from feedkit.settings.location import Location
from feedkit.settings.schedule import has_a_time
from feedkit.status import Summary

Feeds = Mapping[Any, Any] | Callable[[str], Any]
_WITH_SECRETS = frozenset(key for key, declared in DECLARED.items() if declared.may_hold_secrets)
_FOR_SOME_SCHEMES = frozenset(key for key, declared in DECLARED.items() if declared.schemes)


class FeedDirectory:
    def __init__(
        self, feeds: Feeds | None, defaults: object, server: ConfigServer | None, base: Path, tolerate_bad_feeds: bool
    ) -> None:
        if not (feeds is None or isinstance(feeds, Mapping) or callable(feeds)):
            raise ConfigError("feeds must map feed ids to settings, or be a callable")
        self._feeds, self._server, self._base = {} if feeds is None else feeds, server, base
        self._defaults = parse({} if defaults is None else defaults, None, base)
        errors = [error for key, raw in self._rows() if (error := self._first_error(key, raw))]
        if errors and not tolerate_bad_feeds:
            raise problems.as_one_error(errors)
        self._bad_at_start = {error.feed_id for error in errors}

    def all_problems(self, read_secrets: bool) -> Iterator[FeedError]:
        """Yield all that is wrong with the feeds of a mapping. The config server is not asked."""
        unreadable_defaults = list(problems.unreadable(self._defaults, None)) if read_secrets else []
        yield from unreadable_defaults
        for key, raw in self._rows():
            try:
                feed_id = feed_id_of(key)
            except ConfigError as error:
                yield error
                continue
            parsed, errors = problems.parse_leniently(raw, feed_id, self._base)
            if read_secrets:
                errors += problems.unreadable(parsed, feed_id)
            yield from errors
            if read_secrets and not errors and not unreadable_defaults:
                try:
                    self.settings(feed_id, None)  # some problems show only in a secret's text, or with the defaults
                except FeedError as error:
                    yield error

    def mark_bad_feeds(self, summaries: Iterable[Summary]) -> None:
        """Show each tolerated bad feed as failed, also if no call has recorded that yet."""
        for summary in summaries:
            feed_id, status = summary["feed_id"], summary["status"]
            if feed_id not in self._bad_at_start or status["state"] == "in_progress":
                continue
            raw = self._local(feed_id)  # the mapping may have been changed since
            error = None if raw is None else self._first_error(feed_id, raw)
            if error and status.get("error_message") != str(error):
                summary["status"] = Outcome.failed(feed_id, "", time.time(), error).status

    def ids(self, *, tolerant: bool = False) -> list[str]:
        """The ids that can be listed: a callable's can't. If `tolerant`, a server that is down has none."""
        ids = []
        for key, _ in self._rows():
            with suppress(ConfigError):  # no call can name a bad id; `all_problems` reports it
                ids.append(feed_id_of(key))
        try:
            ids += self._server.ids() if self._server else []
        except SourceUnavailable:
            if not tolerant:
                raise
        return list(dict.fromkeys(ids))

    def require(self, feed_id: str) -> None:
        """Raise UnknownFeed unless the id is configured."""
        if self._local(feed_id) is None and (not self._server or self._server.feed(feed_id) is None):
            raise _unknown(feed_id)

    def settings(self, feed_id: str, uri: str | None) -> Settings:
        """The feed's settings, with its secrets read. A `uri` on another origin gets none of its credentials."""
        defaults, found = self._defaults, None
        if (raw := self._local(feed_id)) is not None:
            found = parse(raw, feed_id, self._base)
        elif self._server and (found := self._server.feed(feed_id)) is not None:
            defaults = self._defaults_for_server()
        elif uri is None:
            raise _unknown(feed_id)
        merged = self._merged(feed_id, defaults, found or {})
        configured: Location | None = merged.get("location")
        if uri is not None:
            other = self._read(feed_id, "location", uri, given_as="uri")
            if not (configured and configured.shares_login_with(other)):
                merged = _without_credentials(merged)
            if other != configured:  # the checksum is that of another file
                merged.pop("checksum_url", None)
            merged |= {"location": other, "trusted": True} | _login(other)
        elif configured is None:
            raise _no_location(feed_id)
        switched_off = frozenset(key for key, value in merged.items() if value is None)
        return Settings(
            **merged, configured=found is not None, configured_location=configured, switched_off=switched_off
        ).with_records_for_pages()

    def settings_with(self, feed_id: str, overrides: Mapping[str, Any]) -> Settings:
        """The feed's settings with these on top. Another `location` gets none of its credentials, on any origin."""
        defaults, given = self._defaults, parse(overrides, feed_id, self._base)
        if (raw := self._local(feed_id)) is not None:
            if isinstance(raw, str):
                raw = {"location": raw}
            own, errors = problems.parse_leniently(raw, feed_id, self._base)
            if errors and isinstance(raw, Mapping):  # an override may take the place of a bad value
                parse({key: value for key, value in raw.items() if key not in given}, feed_id, self._base)
            elif errors:
                raise errors[0]
        elif self._server and (found := self._server.feed(feed_id)) is not None:
            defaults, own, given = self._defaults_for_server(), found, parse_untrusted(feed_id, overrides)
        elif "location" in given:
            defaults, own = _without_credentials(defaults), {}
        else:
            raise _unknown(feed_id)
        if "location" in given:
            other, configured = self._read(feed_id, "location", given["location"]), None
            with suppress(ConfigError):
                configured = self._read(feed_id, "location", (defaults | own).get("location"))
            if other != configured:
                same_server = configured is not None and configured.shares_login_with(other)
                defaults, own = (_for_another_location(one, same_server) for one in (defaults, own))
        if given.get("post_form") is not None or given.get("post_json") is not None:
            own = own | {"post_form": None, "post_json": None}
        headers = {**own.get("headers", {}), **given.get("headers", {})}
        merged = self._merged(feed_id, defaults, own | given | {"headers": headers})
        if "location" not in merged:
            raise _no_location(feed_id)
        return Settings(**merged, configured_location=merged["location"]).with_records_for_pages()

    def _defaults_for_server(self) -> dict[str, Any]:
        defaults = _without_credentials(self._defaults) | {"trusted": False, "from_config_server": True}
        for key in "location", "checksum_url":  # either may hold a key
            defaults.pop(key, None)
        return defaults

    def _rows(self) -> list[tuple[object, object]]:
        return list(self._feeds.items()) if isinstance(self._feeds, Mapping) else []

    def _first_error(self, key: object, raw: object) -> ConfigError | None:
        try:
            parse(raw, feed_id_of(key), self._base)
        except ConfigError as error:
            return error
        return None

    def _local(self, feed_id: str) -> object:
        if not isinstance(self._feeds, Mapping):
            return self._feeds(feed_id)
        raw = self._feeds.get(feed_id)
        if raw is None and feed_id.removeprefix("-").isdecimal() and str(int(feed_id)) == feed_id:
            return self._feeds.get(int(feed_id))
        return raw

    def _merged(self, feed_id: str, defaults: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
        """A feed's own keys beat the login in its address, which beats the defaults."""
        merged = defaults | own
        if "location" in merged:
            merged["location"] = location = self._read(feed_id, "location", merged["location"])
            merged |= {key: value for key, value in _login(location).items() if key not in own}
        _drop_replaced_defaults(merged, own)
        if "headers" in merged:
            both = [*defaults.get("headers", {}).items(), *own.get("headers", {}).items()]
            merged["headers"] = dict({name.lower(): (name, value) for name, value in both}.values())
        for key in sorted(_WITH_SECRETS.intersection(merged) - {"location"}):
            if merged[key] is not None:
                merged[key] = self._read(feed_id, key, merged[key])
        for key in sorted(_FOR_SOME_SCHEMES.intersection(own) if "location" in merged else ()):
            if own[key] not in (None, False) and location.scheme not in (schemes := DECLARED[key].schemes):
                allowed = " or ".join(f"{scheme}://" for scheme in schemes)
                raise config_error(feed_id, f"{key} works only with an {allowed} `location`")
        if merged.get("schedule") and "timezone" in merged and not has_a_time(merged["schedule"], merged["timezone"]):
            raise config_error(feed_id, "schedule names only times that the clock skips in this `timezone`")
        return merged

    def _read(self, feed_id: str, key: str, value: Any, given_as: str = "") -> Any:
        """Read a parsed value's secrets, and finish it."""
        try:
            value, finish = suppliers.read_secrets(value), DECLARED[key].finish
            return finish(value, self._base) if finish else value
        except ValueError as error:
            raise config_error(feed_id, f"{given_as or key} {error}") from None


def _drop_replaced_defaults(merged: dict[str, Any], own: dict[str, Any]) -> None:
    """A feed's own kind of POST replaces the other kind, and its own login replaces OAuth2."""
    for key, other in ("post_form", "post_json"), ("post_json", "post_form"):
        if own.get(key) is not None:
            merged.pop(other, None)
    if "oauth2" in merged and "oauth2" not in own and "location" in merged:
        has_own_login = own.keys() & {"username", "password", "auth"} or _login(merged["location"])
        if has_own_login or "authorization" in map(str.lower, own.get("headers", {})):
            del merged["oauth2"]


def _login(location: Location) -> dict[str, str]:
    login = {"username": location.username, "password": location.password}
    return {key: value for key, value in login.items() if value is not None}


def _without_credentials(settings: dict[str, Any]) -> dict[str, Any]:
    headers = public_headers(settings.get("headers", {}))
    return {key: value for key, value in settings.items() if key not in CREDENTIALS} | {"headers": headers}


def _for_another_location(settings: dict[str, Any], same_server: bool) -> dict[str, Any]:
    kept = _without_credentials(settings)
    kept.pop("checksum_url", None)  # the checksum is that of another file
    if same_server and "host_key" in settings:  # it is no login, and without it another key might be accepted
        kept["host_key"] = settings["host_key"]
    return kept


def _no_location(feed_id: str) -> UriMissing:
    return UriMissing("it has no `location`", feed_id, advice="configure one, or pass `uri`")


def _unknown(feed_id: str) -> UnknownFeed:
    return UnknownFeed("nobody configured this id", feed_id, advice="add it to `feeds`, or pass `uri`")
