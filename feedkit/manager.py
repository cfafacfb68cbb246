"""DownloadManager turns each call into a command for the actor, or into a read on the caller's thread."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeVar

import attrs

from feedkit import status
from feedkit._util.fork import PerProcess, in_uwsgi_master
from feedkit.cache.reader import FeedCache, FeedStream
from feedkit.cache.transitions import Order, look
from feedkit.config import file
from feedkit.config.directory import FeedDirectory, Feeds
from feedkit.config.server import ConfigServer
from feedkit.engine.executor import Runner
from feedkit.engine.futures import FeedFuture
from feedkit.engine.lifecycle import Crew
from feedkit.engine.messages import Callback, Cancel, Request
from feedkit.errors import CacheError, ConfigError, FeedError, VersionNotFound, missing_extra
from feedkit.notify.bus import broker_name
from feedkit.notify.dispatcher import Courier
from feedkit.notify.subscribers import Audience
from feedkit.settings import neighbours, values
from feedkit.settings.feed import checked, feed_id_of
from feedkit.status import Ack, Attempt, Finished, HistoryEntry, InProgress, Status, Summary

Self = TypeVar("Self", bound="DownloadManager")
Service = str | Mapping[str, Any]

_config_folder: ContextVar[Path | None] = ContextVar("config_folder", default=None)


class DownloadManager:
    """Keeps feeds fresh. Safe from any thread, from callbacks, and from any process that shares the cache."""

    def __init__(
        self,
        feed_cache: str | os.PathLike[str] | FeedCache,
        feeds: Feeds | None = None,
        *,
        defaults: Mapping[str, Any] | None = None,
        callback: Callback | Service | None = None,
        workers: int = 32,
        per_host: int = 4,
        config_server: Service | None = None,
        dirigent: Service | None = None,
        messaging: Service | None = None,
        catalog: Service | None = None,
        broker: Service | None = None,
    ) -> None:
        base = _config_folder.get() or Path.cwd()
        for key, value in ("workers", workers), ("per_host", per_host):
            checked(f"{key} = {value!r:.40}", partial(values.count(1), value))
        if not isinstance(feed_cache, FeedCache):
            feed_cache = FeedCache(feed_cache, None if catalog is None else neighbours.text("catalog", catalog, base))
        elif catalog is not None:
            raise ConfigError("give `catalog` to the FeedCache, or give a path as `feed_cache`")
        self.feed_cache = feed_cache
        self.workers = workers
        self.broker = None if broker is None else neighbours.text("broker", broker, base)
        self._store = store = feed_cache.store
        self._server = None
        if config_server is not None:
            self._server = ConfigServer(neighbours.neighbour("config_server", config_server, base))
        self._feeds = FeedDirectory(feeds, defaults, self._server, base)
        self._audience = audience = Audience.of(callback, dirigent, messaging, base)
        runner = partial(_runner_class(self.broker), store.objects, workers, per_host)
        self._crews = crews = PerProcess(lambda: Crew(store, runner, Courier(store, audience.hooks + audience.bus)))
        # A manager that is dropped finishes its work and ends its threads.
        weakref.finalize(self, lambda: crews.get().inbox.close(abort=False)).atexit = False

    @classmethod
    def from_config(cls: type[Self], path: str | os.PathLike[str] = "feedkit.toml", **overrides: Any) -> Self:
        """Read the arguments from a TOML file. `overrides` are for what a file can't hold, such as a callable."""
        path = Path(os.path.abspath(os.path.expanduser(path)))
        token = _config_folder.set(path.parent)
        try:
            return cls(**file.load(path) | overrides)
        finally:
            _config_folder.reset(token)

    def start_download(
        self,
        feed_id: str | int,
        force_download: bool = False,
        uri: str | None = None,
        callback: Callback | Service | None = None,
    ) -> Ack:
        """Start a download if one is due, without waiting for it. The callback gets the final status."""
        with self._crew() as crew:
            audience = self._audience if callback is None else self._audience.replaced_by(callback)
            request = self._request("start", Future(), feed_id, force_download, uri, audience)
            for hook in audience.hooks:
                crew.courier.add(hook)
            crew.send(request)
            ack: Ack = request.answer.result()
            return ack

    def status_download(self, feed_id: str | int) -> Status:
        """The running download's progress, or how the last one ended."""
        found = self.list_feeds([feed_id])[0]["status"]
        if found["state"] == "never_fetched":
            self._feeds.require(found["feed_id"])
        return found

    def cancel_download(self, feed_id: str | int) -> bool:
        """End the feed's download, in whichever process it runs. False if none ran."""
        with self._crew(starts_work=False) as crew:
            command = Cancel(feed_id_of(feed_id), Future())
            watch = crew.actor.watches.get(command.feed_id)
            crew.send(command)
            if watch and watch.job:  # at once: the commit may have to wait for the disk
                watch.job.stop()
            return command.answer.result()

    def get_feed(
        self, feed_id: str | int, force_download: bool = False, uri: str | None = None, history: int | str | None = None
    ) -> FeedStream:
        """Download the feed if that is due, and open it. With `history`, open a stored version instead."""
        if history is not None:
            if force_download or uri is not None:
                raise ValueError("`history` reads a stored version, so it can't go with `force_download` or `uri`")
            return self.feed_cache.open(feed_id, history)
        with self._crew() as crew:
            request = self._request("get", Future(), feed_id, force_download, uri, self._audience)
            stream = None if force_download else self._open_in_cooldown(request)
            while not stream:
                crew.send(request)
                stream = self._open_result(request, request.answer.result())
                request = attrs.evolve(request, answer=Future(), started=False, counted=False)
            return stream

    def get_feed_history(self, feed_id: str | int) -> list[HistoryEntry]:
        """The stored versions, newest first."""
        return self.feed_cache.get_feed_history(feed_id)

    def submit(self, feed_id: str | int, force_download: bool = False, uri: str | None = None) -> Future[Finished]:
        """As `get_feed`, but queue in order and return a future of the `finished` status at once."""
        with self._crew() as crew:
            crew.start()  # even a future that fails at once may get callbacks
            future = FeedFuture(crew.answers)
            try:
                crew.send(self._request("submit", future, feed_id, force_download, uri, self._audience))
            except FeedError as error:
                future.set_exception(error)
            return future

    def accept(self, feed_id: str | int) -> Finished:
        """Publish the download that `max_shrink` holds."""
        with self._crew() as crew, crew.working():
            with self._store.write() as ledger:
                outcome = ledger.accept(feed_id_of(feed_id), self._audience.targets(acknowledged=False))
            crew.courier.wake()
            if self._audience.function and outcome["changed"]:
                crew.answers.call_back(partial(self._audience.function, outcome.copy()))
            self._store.empty_trash()
            return outcome

    def forget(self, feed_id: str | int) -> None:
        """Drop all that is stored for a retired feed, and free its disk space."""
        with self._crew():
            with self._store.write() as ledger:
                ledger.forget(feed_id_of(feed_id))
            self._store.empty_trash()

    def feed_ids(self) -> list[str]:
        """The configured ids: those in a `feeds` mapping, then those in the config server's index."""
        return self._feeds.ids()

    def list_feeds(self, feed_ids: Iterable[str | int] | None = None) -> list[Summary]:
        """A summary of each of these feeds; by default of all that are configured or stored."""
        summaries = self.feed_cache.list_feeds(feed_ids)
        if feed_ids is None:
            unfetched = set(self._feeds.ids(tolerant=True)) - {summary["feed_id"] for summary in summaries}
            summaries = sorted(summaries + self.feed_cache.list_feeds(unfetched), key=lambda one: one["feed_id"])
        if crew := self._crews.peek():
            for summary in summaries:
                crew.show_live_counters(summary["status"])
        return summaries

    def list_running(self) -> list[InProgress]:
        """The downloads that have a worker, in any process. Quick however many feeds are stored or queued."""
        with self._store.read() as catalog:
            ids = sorted(feed.feed_id for feed in catalog.running())
        return [one["status"] for one in self.list_feeds(ids) if one["status"]["state"] == "in_progress"]

    def get_attempts(self, feed_id: str | int) -> list[Attempt]:
        """How the last 20 downloads ended, newest first."""
        return self.feed_cache.get_attempts(feed_id)

    def close(self, cancel: bool = False) -> None:
        """Wait for accepted downloads and their callbacks; with `cancel`, interrupt them instead."""
        crew = self._crews.get()
        if not cancel:
            self._send_old_messages(crew)
        crew.close(cancel=cancel)
        if self._server:
            self._server.close()
        self.feed_cache.close()

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.close(cancel=kind is not None and issubclass(kind, KeyboardInterrupt | SystemExit))

    def run_claimed(self, feed_id: str, download_id: str, uri: str | None, repair: bool) -> bool:
        """For the Celery task: run a download that another manager claimed. True means try again later."""
        with self._crew() as crew:
            try:
                order = Order(feed_id, self._feeds.settings(feed_id, uri), repair=repair)
            except FeedError as error:
                with self._store.write() as ledger:
                    ledger.reject(feed_id, download_id, error)
                return False
            crew.send(request := Request("adopt", order, Future(), download_id=download_id))
            return bool(request.answer.result())

    @contextmanager
    def _crew(self, *, starts_work: bool = True) -> Iterator[Crew]:
        crew = self._crews.get()
        if starts_work:
            crew.require_open()
        self._send_old_messages(crew)
        try:
            yield crew
        finally:
            if in_uwsgi_master() and not crew.inside and not crew.inbox.closing:
                crew.close(cancel=False)
                self._crews.take()

    def _send_old_messages(self, crew: Crew) -> None:
        if self._audience.hooks or self._audience.bus:
            crew.start()

    def _request(
        self,
        kind: Literal["start", "get", "submit"],
        answer: Future[Any],
        feed_id: str | int,
        force: bool,
        uri: str | None,
        audience: Audience,
    ) -> Request:
        feed_id = feed_id_of(feed_id)
        targets = audience.targets(acknowledged=kind == "start")
        order = Order(feed_id, self._feeds.settings(feed_id, uri), bool(force), targets=targets)
        return Request(kind, order, answer, audience.function, uri)

    def _open_in_cooldown(self, request: Request) -> FeedStream | None:
        with self._store.read() as catalog:
            decision = look(catalog, self._store.objects, request.order)
        if not decision.outcome:
            return None
        if decision.outcome["state"] == "failed":
            raise status.error_of(decision.outcome)
        assert decision.newest
        return self.feed_cache.open_version(request.feed_id, decision.newest)

    def _open_result(self, request: Request, outcome: Finished) -> FeedStream | None:
        """None means ask again: the version is gone, and nothing that these settings fetched replaces it."""
        order = request.order
        try:
            return self.feed_cache.open(order.feed_id, outcome["version"])
        except VersionNotFound:
            with self._store.read() as catalog:
                feed, mine = catalog.feed(order.feed_id), catalog.fingerprint(order.settings.identity())
            if feed.newest and (feed.check.fingerprint, feed.check.version) == (mine, feed.newest.number):
                return self.feed_cache.open_version(order.feed_id, feed.newest)
        except CacheError:
            if order.repair and request.started:
                raise
            request.order = attrs.evolve(order, repair=True)
        return None


def _runner_class(broker: str | None) -> Callable[..., Runner]:
    if broker is None:
        return Runner
    try:
        from feedkit.cluster.dispatch import RemoteRunner
    except ImportError:
        raise missing_extra("`broker`", "cluster") from None
    broker_name("broker", broker)
    return partial(RemoteRunner, broker)
