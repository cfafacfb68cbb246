"""Feed settings from a config server. Merchants type what it serves, so none of it is trusted."""

from __future__ import annotations

import io
import json
import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing
from pathlib import Path
from typing import Any
from urllib.parse import quote

import attrs
import cachetools

from feedkit.config.neighbours import TIMEOUT, Neighbour
from feedkit.config.settings import KEYS, config_error, feed_id_of, parse
from feedkit.config.values import Secret
from feedkit.content.unpack import Unpacker
from feedkit.errors import ConfigError, FeedError, FeedNotFound, SourceUnavailable, UntrustedSource
from feedkit.job import stopped_after
from feedkit.process import PerProcess
from feedkit.sources.http.client import Connections
from feedkit.sources.transfer import Transfer

MOST_ANSWERS = 200_000
FEED_BYTES, INDEX_BYTES = 1 << 16, 1 << 25
REST = 5  # after a failure, seconds in which an old answer serves without asking
LOCAL_ONLY = {"allow_private", "auth", "validate"}

log = logging.getLogger("feedkit")


class _Memory:
    def __init__(self, ttl: float) -> None:
        self.lock = threading.Lock()
        self.fresh: cachetools.TTLCache[str, Any] = cachetools.TTLCache(MOST_ANSWERS, ttl)
        self.last_good: cachetools.LRUCache[str, Any] = cachetools.LRUCache(MOST_ANSWERS)
        self.resting: cachetools.TTLCache[str, bool] = cachetools.TTLCache(MOST_ANSWERS, min(ttl, REST))
        self.asking: dict[str, Future[Any]] = {}
        self.connections = Connections()


class ConfigServer:
    """Safe from any thread; a look-up runs on the caller's."""

    def __init__(self, config: Neighbour) -> None:
        self._config = config
        self._home = config.http(config.url.replace("{feed_id}", "")).location
        if "{feed_id}" not in config.url.partition("://")[2].partition("/")[2]:
            raise ConfigError("config_server must have {feed_id} in its path or query")
        if config.index:
            config.http(config.index)
        self._memory = PerProcess(lambda: _Memory(config.ttl))

    def close(self) -> None:
        if memory := self._memory.peek():
            memory.connections.close()

    def feed(self, feed_id: str) -> dict[str, Any] | None:
        if feed_id in (".", ".."):  # no quoting keeps these from being read as a path
            return None
        url = self._config.url.replace("{feed_id}", quote(feed_id, safe="", errors="surrogatepass"))
        try:
            raw = self._answer(url, FEED_BYTES, _table)
        except SourceUnavailable as error:
            raise SourceUnavailable(f"feed {feed_id!r}: {error}", feed_id) from None
        return None if raw is None else _untrusted(feed_id, raw)

    def ids(self) -> list[str]:
        if not self._config.index:
            return []
        ids: list[str] | None = self._answer(self._config.index, INDEX_BYTES, _ids)
        if ids is None:
            raise SourceUnavailable(f"the config server {self._home} has no index; check `index`")
        return ids

    def _answer(self, url: str, limit: int, shape: Callable[[Any], Any]) -> Any:
        memory = self._memory.get()
        with memory.lock:
            if (fresh := memory.fresh.get(url, memory)) is not memory:
                return fresh
            if url in memory.last_good and ("" in memory.resting or url in memory.resting):
                return memory.last_good[url]
            first = url not in memory.asking
            answer = memory.asking.setdefault(url, Future())
        if first:  # the others wait for this look-up
            try:
                answer.set_result(self._refresh(memory, url, limit, shape))
            except BaseException as error:
                answer.set_exception(
                    error if isinstance(error, FeedError) else SourceUnavailable("look-up interrupted")
                )
                raise
            finally:
                with memory.lock:
                    del memory.asking[url]
        return answer.result()

    def _refresh(self, memory: _Memory, url: str, limit: int, shape: Callable[[Any], Any]) -> Any:
        try:
            found = shape(json.loads(self._get(memory, url, limit)))
        except FeedNotFound:
            found = None
        except (FeedError, ValueError, RecursionError) as error:
            reason = error if isinstance(error, FeedError) else "its answer is not the JSON that we expect"
            with memory.lock:
                # An outage rests every look-up, so that a sweep does not sit out one time-out per feed.
                memory.resting["" if getattr(error, "transient", False) else url] = True
                if url not in memory.last_good:
                    raise SourceUnavailable(f"the config server {self._home} is unavailable: {reason}") from None
                log.warning("the config server %s is unavailable, so its last answer serves: %s", self._home, reason)
                return memory.last_good[url]
        with memory.lock:
            memory.fresh[url] = found
            if found is None:
                memory.last_good.pop(url, None)
            else:
                memory.last_good[url] = found
        return found

    def _get(self, memory: _Memory, url: str, limit: int) -> bytes:
        settings = attrs.evolve(self._config.http(url), max_size=limit, unpack=False)
        if not self._home.shares_login_with(settings.location):
            settings = attrs.evolve(settings, headers={})
        with stopped_after(TIMEOUT) as job, closing(Transfer(memory.connections, settings, job)) as transfer:
            try:
                transfer.open()
                return b"".join(Unpacker(settings, io.BytesIO, job.check).unpack(transfer, transfer.reply.coding))
            except FeedError:
                if job.stopped:
                    raise SourceUnavailable(f"no answer within {TIMEOUT:g} s", transient=True) from None
                raise


def _table(answer: Any) -> dict[str, Any]:
    if not isinstance(answer, dict):
        raise ValueError
    return {key: value for key, value in answer.items() if key in KEYS - LOCAL_ONLY and value not in (None, "")}


def _ids(answer: Any) -> list[str]:
    if not isinstance(answer, list):
        raise ValueError
    return [feed_id_of(feed_id) for feed_id in answer]


def _untrusted(feed_id: str, raw: dict[str, Any]) -> dict[str, Any]:
    """Refuse all that would make us read this machine's files or environment."""
    parsed = parse(raw, feed_id, Path("/"))
    secrets = parsed.get("location"), parsed.get("password"), *parsed.get("headers", {}).values()
    if (
        any(isinstance(value, Secret) for value in secrets)
        or "private_key" in parsed
        or isinstance(parsed.get("verify"), str)
    ):
        raise config_error(feed_id, "the config server may not name files or environment variables; use local config")
    if "location" in parsed and parsed["location"].scheme == "file":
        raise UntrustedSource(f"feed {feed_id!r}: the config server may not name a file://; use local config", feed_id)
    return parsed
