"""Feed settings from a config server. Merchants type what it serves, so none of it is trusted.

A look-up runs on the caller's thread.
"""

from __future__ import annotations

import json
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import attrs
import cachetools

from feedkit._util.fork import PerProcess
from feedkit._util.future import InterruptSafeFuture
from feedkit.config.problems import SERVED_KEYS, parse_untrusted
from feedkit.download.job import stopped_after
from feedkit.download.sources.http.client import Connections
from feedkit.download.sources.transfer import read_small
from feedkit.errors import ConfigError, FeedError, FeedNotFound, FeedTooLarge, SourceUnavailable
from feedkit.settings.feed import feed_id_of
from feedkit.settings.services import TIMEOUT, ServiceConfig

MOST_ANSWERS = 200_000
FEED_BYTES, INDEX_BYTES = 1 << 16, 1 << 25
REST_SECONDS = 5  # seconds after a failure in which we don't ask again
ALL = ""  # stands for every URL in `resting`, when the whole server is silent

_UNKNOWN = object()
log = logging.getLogger("feedkit")


class _Memory:
    """What one process remembers of the server's answers."""

    def __init__(self, ttl: float) -> None:
        self.lock = threading.Lock()
        self.fresh: cachetools.TTLCache[str, Any] = cachetools.TTLCache(MOST_ANSWERS, ttl)
        self.last_good: cachetools.LRUCache[str, Any] = cachetools.LRUCache(MOST_ANSWERS)
        self.resting: cachetools.TTLCache[str, bool] = cachetools.TTLCache(MOST_ANSWERS, min(ttl, REST_SECONDS))
        self.silences = 0  # look-ups in a row that timed out
        self.warned_at = float("-inf")
        self.asking: dict[str, Future[Any]] = {}
        self.connections = Connections()


class ConfigServer:
    """Safe from any thread."""

    def __init__(self, config: ServiceConfig) -> None:
        self._config = config
        self._login, other = (config.http(config.url.replace("{feed_id}", digit)) for digit in "12")
        self._home = self._login.location
        if self._home == other.location or self._home != attrs.evolve(other.location, path=self._home.path):
            raise ConfigError("config_server must have {feed_id} in its path or query, and only there")
        if config.index:
            config.http(config.index)
        self._memory = PerProcess(lambda: _Memory(config.ttl))

    @property
    def has_index(self) -> bool:
        return bool(self._config.index)

    def close(self) -> None:
        if memory := self._memory.peek():
            memory.connections.close()

    def feed(self, feed_id: str) -> dict[str, Any] | None:
        """The feed's parsed settings; None if the server does not know it."""
        if feed_id in (".", ".."):  # no quoting keeps these from being read as a path
            return None
        url = self._config.url.replace("{feed_id}", quote(feed_id, safe="", errors="surrogatepass"))
        try:
            raw = self._answer(url, FEED_BYTES, _table)
        except SourceUnavailable as error:
            raise error.replace(feed_id=feed_id) from None
        return None if raw is None else parse_untrusted(feed_id, raw)

    def ids(self) -> list[str]:
        if not self._config.index:
            return []
        ids: list[str] | None = self._answer(self._config.index, INDEX_BYTES, _ids)
        if ids is None:
            raise SourceUnavailable(
                f"the config server {self._home} has no index", advice="check `index`", own_fault=True
            )
        return ids

    def _answer(self, url: str, limit: int, shape: Callable[[Any], Any]) -> Any:
        memory, own_look_up = self._memory.get(), None
        try:
            with memory.lock:
                if (fresh := memory.fresh.get(url, _UNKNOWN)) is not _UNKNOWN:
                    return fresh
                if url in memory.last_good and (ALL in memory.resting or url in memory.resting):
                    return memory.last_good[url]
                if ALL in memory.resting:
                    raise self._unavailable(f"no answer within {TIMEOUT:g} s")
                if url not in memory.asking:
                    memory.asking[url] = own_look_up = InterruptSafeFuture[Any]()
                look_up = memory.asking[url]
            if own_look_up:  # other threads wait for this one
                try:
                    own_look_up.set_result(self._refresh(memory, url, limit, shape))
                except FeedError as error:
                    own_look_up.set_exception(error)
                with memory.lock:
                    del memory.asking[url]
            return look_up.result()
        except FeedError:
            raise
        except BaseException:
            # Ctrl-C may have left a cache or the connection pool half changed, so later look-ups get new ones.
            self._memory.take()
            if own_look_up and not own_look_up.done():
                own_look_up.set_exception(
                    SourceUnavailable("the look-up was interrupted", own_fault=True, transient=True)
                )
            with memory.lock:
                memory.asking.pop(url, None)
                self._memory.get().last_good = memory.last_good
            raise

    def _refresh(self, memory: _Memory, url: str, limit: int, shape: Callable[[Any], Any]) -> Any:
        started = time.monotonic()
        try:
            found = shape(json.loads(self._get(memory, url, limit)))
        except FeedNotFound:
            found = None
        except FeedTooLarge:
            return self._last_good(memory, url, f"its answer is longer than {limit} bytes")
        except FeedError as error:
            silent = time.monotonic() - started >= TIMEOUT
            return self._last_good(memory, url, f"no answer within {TIMEOUT:g} s" if silent else str(error), silent)
        except (ValueError, RecursionError):
            return self._last_good(memory, url, "its answer is not the JSON that we expect")
        with memory.lock:
            memory.fresh[url], memory.silences = found, 0
            if found is None:
                memory.last_good.pop(url, None)
            else:
                memory.last_good[url] = found
        return found

    def _last_good(self, memory: _Memory, url: str, reason: str, silent: bool = False) -> Any:
        with memory.lock:
            # A sweep must not wait for one time-out per feed, but one slow feed must not stop the others' look-ups.
            memory.silences = memory.silences + 1 if silent else 0
            memory.resting[ALL if memory.silences > 1 else url] = True
            if (found := memory.last_good.get(url)) is None:
                raise self._unavailable(reason) from None
            if warn := time.monotonic() - memory.warned_at > REST_SECONDS:
                memory.warned_at = time.monotonic()
        if warn:
            log.warning("%s; its last good answers serve", self._unavailable(reason))
        return found

    def _unavailable(self, reason: str) -> SourceUnavailable:
        return SourceUnavailable(
            f"the config server {self._home} is unavailable: {reason}", own_fault=True, transient=True
        )

    def _get(self, memory: _Memory, url: str, limit: int) -> bytes:
        settings = self._config.http(url)
        if not self._home.shares_login_with(settings.location):  # an index on another origin
            settings = attrs.evolve(settings, headers={})
        elif settings.username is None:
            settings = attrs.evolve(settings, username=self._login.username, password=self._login.password)
        with stopped_after(TIMEOUT) as job:
            return read_small(memory.connections, settings, job, None, limit)[0]


def _table(answer: Any) -> dict[str, Any]:
    if not isinstance(answer, dict):
        raise ValueError
    return {key: value for key, value in answer.items() if key in SERVED_KEYS and value not in (None, "")}


def _ids(answer: Any) -> list[str]:
    if not isinstance(answer, list):
        raise ValueError
    ids = []
    for entry in answer:
        with suppress(ConfigError):
            ids.append(feed_id_of(entry))
    if answer and not ids:
        raise ValueError
    if left_out := len(answer) - len(ids):
        log.warning("%d of the entries in the config server's index are no feed ids, and are left out", left_out)
    return ids
