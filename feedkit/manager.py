"""DownloadManager: the public calls. Each runs on the caller's thread.

A call that changes something becomes a command (engine/messages.py) for the actor (engine/actor.py), and waits on a
future for its answer. A call that only reads goes straight to the cache, so it never queues. In a web
server's worker, either kind may first restart the downloads of an earlier worker (engine/handover.py).

Cron scripts pay for imports at every call. So what only some calls need is imported inside them, here and in the
modules that this one imports. tests/test_structure.py lists what a cached answer must not load.
"""

from __future__ import annotations

import datetime
import itertools
import os
import time
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent import futures
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import attrs

from feedkit._util.fork import PerProcess, in_uwsgi_master
from feedkit._util.future import InterruptSafeFuture
from feedkit._util.lazy import load
from feedkit._util.threads import in_background
from feedkit.cache.catalog.outbox import ON_VERSION
from feedkit.cache.decisions import FetchSpec
from feedkit.cache.feed_cache import FeedCache, FeedIds, id_list
from feedkit.cache.files import reserve
from feedkit.cache.maintenance.integrity import missing_cache
from feedkit.cache.versions.serving import open_result, open_unless_due
from feedkit.cache.versions.streams import HELD, FeedStream, History, rollback_target, staged_copy
from feedkit.config import file
from feedkit.config.directory import FeedDirectory, Feeds
from feedkit.config.feeds_from import table_or_function
from feedkit.config.listing import FeedListing
from feedkit.engine.futures import FeedFuture
from feedkit.engine.handover import HandedOverDownloads, in_server_worker, occasion_after_ack
from feedkit.engine.lifecycle import Engine
from feedkit.engine.messages import (
    Accept,
    Call,
    Cancel,
    FailToStart,
    Forget,
    Get,
    Pause,
    Resume,
    Rollback,
    Start,
    Submit,
)
from feedkit.engine.scheduler import Limits
from feedkit.errors import (
    CacheError,
    ConfigError,
    DownloadStillRunning,
    FeedError,
    UnknownFeed,
    VersionNotFound,
    missing_extra,
    nothing_stored,
)
from feedkit.notify.bus import broker_name
from feedkit.notify.dispatcher import Dispatcher
from feedkit.notify.subscribers import Subscribers
from feedkit.settings import services, values
from feedkit.settings.feed import checked, feed_id_of
from feedkit.status import (
    Ack,
    Alert,
    Attempt,
    Callback,
    ConfigProblem,
    Finished,
    HistoryEntry,
    InProgress,
    ProbeResult,
    Status,
    Summary,
)

if TYPE_CHECKING:
    from feedkit.download.probe.run import ProbeReport
    from feedkit.engine.executor import NewExecutor

T = TypeVar("T")
Self = TypeVar("Self", bound="DownloadManager")
Service = str | Mapping[str, Any]  # an address, or a table with `url` and options
Alerts = Service | Callable[[list[Alert]], object] | Sequence[Any]


class DownloadManager:
    """Keeps feeds fresh. Safe from any thread, from callbacks, and from any process that shares the cache.

    Making one starts no thread and opens nothing. Use it in `with`, or call `close`.

    A feed id is a string of 1 to 255 characters, or an int, which stands for its digits. Beside the errors that each
    method lists, any may raise ConfigError for a bad id or setting, and CacheError if the cache can't be used. After
    `close`, those that could change something raise RuntimeError.

    Args:
        feed_cache: The cache folder, or a FeedCache.
        feeds: A mapping from feed id to a location or a table of settings. Or a callable that returns those, or None.
        feeds_from: More feeds: a CSV or xlsx file with a column `id` and one for each setting, or a function (or
            "module:function") that returns a mapping. A file is read again when it changes, a function every minute.
        defaults: Settings for every feed.
        callback: A callable or a URL. It gets the final status after each ACK, and of each new version.
        workers: How many downloads run at once.
        per_host: How many downloads may run from one host, counting those of all managers of the cache.
        max_cache_size: A budget for all stored versions, in bytes or as "50GB". The oldest versions go first.
        config_server: Where to look up the feeds that `feeds` does not have.
        dirigent: The URL of an orchestrator's webhook. It is sent the same statuses as `callback`.
        messaging: A message bus that hears of every ended download.
        alerts: Who is told when feeds begin to fail, are held or recover: Apprise addresses, or a callable that gets a
            list of `{"feed_id", "event", "message"}`.
        catalog: A `postgresql://` address, for a cache that several machines share.
        broker: A Celery broker's address, to run the downloads on Celery workers.
        base_dir: The folder that relative paths in the settings start from. By default, the current one.
        tolerate_bad_feeds: Don't raise for a bad id or bad settings in `feeds`. Such a feed shows as failed, its own
            downloads fail with ConfigError, and `check_config` lists the problems.

    Raises:
        ConfigError: An argument or a setting is not valid, or needs an extra that is not installed. The message names
            all bad feeds.
    """

    def __init__(
        self,
        feed_cache: str | os.PathLike[str] | FeedCache,
        feeds: Feeds | None = None,
        *,
        feeds_from: str | os.PathLike[str] | Callable[[], Mapping[Any, Any]] | None = None,
        defaults: Mapping[str, Any] | None = None,
        callback: Callback | Service | None = None,
        workers: int = 32,
        per_host: int = 4,
        max_cache_size: int | str | None = None,
        config_server: Service | None = None,
        dirigent: Service | None = None,
        messaging: Service | None = None,
        alerts: Alerts | None = None,
        catalog: Service | None = None,
        broker: Service | None = None,
        base_dir: str | os.PathLike[str] = ".",
        tolerate_bad_feeds: bool = False,
    ) -> None:
        base = Path(os.path.abspath(base_dir))
        for key, value in ("workers", workers), ("per_host", per_host):
            checked(f"{key} = {value!r:.40}", partial(values.count(1), value))
        budget = None if max_cache_size is None else checked("max_cache_size", partial(values.size, max_cache_size))
        limits = Limits(workers, per_host, budget)
        if not isinstance(feed_cache, FeedCache):
            feed_cache = FeedCache(feed_cache, None if catalog is None else services.text("catalog", catalog, base))
        elif catalog is not None:
            raise ConfigError("give `catalog` to the FeedCache, or give a path as `feed_cache`")
        self.feed_cache = feed_cache
        self.workers, self.per_host = workers, per_host
        self.broker = None if broker is None else services.text("broker", broker, base)
        self._store = store = feed_cache.store
        self._server = None
        if config_server is not None:
            from feedkit.config.server import ConfigServer

            self._server = ConfigServer(services.service_config("config_server", config_server, base))
        more_feeds = table_or_function(feeds_from, base)
        self._feeds = FeedDirectory(feeds, more_feeds, defaults, self._server, base, tolerate_bad_feeds)
        self._subscribers = Subscribers.of(callback, dirigent, messaging, alerts, base)
        settings_of = partial(self._feeds.settings, uri=None)
        self._handed_over = HandedOverDownloads(store, settings_of, self._subscribers.function)
        executor, receivers = _executor_for(self.broker), self._subscribers.receivers
        # Threads don't survive a fork, so each process gets its own engine.
        engines = PerProcess(lambda: Engine(store, executor, Dispatcher(store, receivers), limits))
        self._engines = engines
        # A manager that is dropped finishes its work and ends its threads.
        weakref.finalize(self, lambda: engines.get().inbox.close(abort=False)).atexit = False

    @classmethod
    def from_config(cls: type[Self], path: str | os.PathLike[str] = "feedkit.toml", **overrides: Any) -> Self:
        """Make a manager from a TOML file whose keys are the constructor's arguments.

        Args:
            path: The file. Relative paths in it start from its folder.
            **overrides: Arguments that go over the file's, such as a callable, which a file can't hold. A table is
                merged with the file's by key, so `defaults={"validate": f}` keeps the rest of `[defaults]`.

        Returns:
            The manager.

        Raises:
            ConfigError: The file can't be read, or has an unknown key or a bad value.
        """
        path = Path(os.path.abspath(os.path.expanduser(path)))
        return cls(**file.merged({"base_dir": path.parent, **file.load(path)}, overrides))

    # Calls that may download

    def get_feed(
        self,
        feed_id: str | int,
        force_download: bool = False,
        uri: str | None = None,
        history: History | None = None,
        *,
        wait: float | str | None = None,
        stale_ok: bool = False,
    ) -> FeedStream:
        """Download the feed if it is due, at the front of the queue, and open it.

        If a download with the same settings is running, in any process, the call waits for that one.

        Args:
            feed_id: The feed.
            force_download: Skip the cooldown, schedule, back-off and the validators, but no check of the content.
            uri: Fetch this address in place of the feed's `location`. The id need not be configured then.
            history: Open a stored version and download nothing: 0 for the newest, 1 for the one before, a version id,
                a checksum, a time as for `FeedCache.open`, or "held" for the download that waits for `accept`.
            wait: Wait no longer than this many seconds. The download goes on.
            stale_ok: If the download fails or `wait` runs out, open the newest stored version, if there is one. The
                stream's `error` is then what would have been raised.

        Returns:
            A seekable binary stream of the unpacked bytes. Its `version` is its history entry. Close it when done.

        Raises:
            FeedError: The download failed, or the last one did and its back-off still runs. The subclass tells the
                cause. Only with `stale_ok` is old data returned in place of a failed download.
            DownloadStillRunning: `wait` has run out.
            UnknownFeed: The id is not configured, and there is no `uri`.
            FeedPaused: The feed is paused, and nothing is stored or there is a `uri`.
            VersionNotFound: `history` names no stored version.
            ValueError: `history` was given together with `force_download` or `uri`.
        """
        if history is not None:
            if force_download or uri is not None:
                raise ValueError("`history` reads a stored version, so it can't go with `force_download` or `uri`")
            self._carry_on_handed_over()
            return self.feed_cache.open(feed_id, history)
        deadline = None if wait is None else time.monotonic() + checked("wait", partial(values.duration, wait))
        try:
            return self._download_and_open(feed_id_of(feed_id), force_download, uri, deadline)
        except FeedError as error:
            if stale_ok and not isinstance(error, UnknownFeed):
                with suppress(FeedError):
                    stream = self.feed_cache.open(feed_id)
                    stream.error = error.with_traceback(None)
                    return stream
            raise

    def submit(self, feed_id: str | int, force_download: bool = False, uri: str | None = None) -> Future[Finished]:
        """Download the feed if it is due, as `get_feed` does, but queue it in order and return at once.

        Args:
            feed_id: The feed.
            force_download: As for `get_feed`.
            uri: As for `get_feed`.

        Returns:
            A future of the `finished` status. Every FeedError goes into it, and none is raised here. Cancelling the
            future does not cancel the download.
        """
        with self._engine() as engine:
            engine.start()  # even a future that fails at once may get callbacks
            future = FeedFuture(engine.inbox)
            try:
                spec = self._spec(feed_id, force_download, uri, self._subscribers.targets(acknowledged=False))
                engine.send(Submit(spec.feed_id, spec, self._subscribers.function, answer=future))
            except FeedError as error:
                if not self._record_failure(engine, error, uri, future):
                    future.set_exception(error)
            return future

    def start_download(
        self,
        feed_id: str | int,
        force_download: bool = False,
        uri: str | None = None,
        callback: Callback | Service | None = None,
    ) -> Ack:
        """Start a download if the feed is due, without waiting for it.

        Args:
            feed_id: The feed.
            force_download: As for `get_feed`.
            uri: As for `get_feed`.
            callback: A callable or a URL that gets the final status, in place of the manager's `callback` and
                `dirigent`. Each ACK leads to exactly one such status.

        Returns:
            The ACK, `{"feed_id", "download_id", "result"}`. `result` is "started", "cooldown", "backoff" or "paused".

        Raises:
            DownloadStillRunning: A download of this feed is running or queued.
            FeedPaused: The feed is paused, and nothing is stored or there is a `uri`.
            UnknownFeed: The id is not configured, and there is no `uri`.
        """
        with self._engine() as engine:
            subscribers = self._subscribers if callback is None else self._subscribers.replaced_by(callback)
            spec = self._spec_or_fail(engine, feed_id, force_download, uri, subscribers.targets(acknowledged=True))
            if spec.callback_occasion:  # a worker that carries it on must call back however it ends, as after any ACK
                spec = attrs.evolve(spec, callback_occasion=occasion_after_ack(callback))
            ack: Ack = _ask(engine, Start(spec.feed_id, spec, subscribers.function, subscribers.webhooks))
            return ack

    def probe(self, feed_id: str | int, **settings: Any) -> ProbeResult:
        """Try a download, and tell what came. It stores, claims and announces nothing, and works on a paused feed.

        Args:
            feed_id: The feed. With `location`, it need not be configured.
            settings: These go on top of the feed's. Another `location` gets none of the feed's login.

        Returns:
            `{"ok", "error_code", "error_message", "error", "size", "checksum", "members", "format", "records",
            "fields", "key", "encoding", "head"}`. `ok` is false if a download would fail or be held. `head` is the
            first 2 KiB of what came, also of a refusal, as text in which the feed's secrets, path and query are masked.

        Raises:
            UnknownFeed: The id is not configured, and there is no `location`.
            UriMissing: The feed has no `location`, and none was given.
        """
        return self._probe(feed_id_of(feed_id), settings).result()

    # Other calls that change something

    def cancel_download(self, feed_id: str | int) -> bool:
        """End the feed's download, in whichever process it runs.

        That download never publishes, its connection closes, and those who wait for it get DownloadCancelled.

        Args:
            feed_id: The feed.

        Returns:
            Whether a download was running or queued.
        """
        with self._engine(while_closing=True) as engine:
            call = Cancel(feed_id_of(feed_id))
            return not self._has_no_cache(engine) and bool(_ask(engine, call))

    def accept(self, feed_id: str | int, checksum: str | None = None) -> Finished:
        """Publish the download that a check has held. `get_feed(feed_id, history="held")` shows it first.

        Args:
            feed_id: The feed.
            checksum: Publish it only if it has this MD5. A later download may have replaced the one that you saw.

        Returns:
            The `finished` status.

        Raises:
            VersionNotFound: Nothing is held, or what is held has another checksum.
            CacheError: Its file is damaged, or `max_cache_size` has no room for it.
            DownloadStillRunning: A download of this feed is running or queued.
        """
        with self._engine() as engine:
            try:
                self.feed_cache.open(feed_id, HELD).close()  # raises CacheError if its file was damaged meanwhile
            except VersionNotFound:
                if self._has_no_cache(engine):
                    raise
            checksum = None if checksum is None else str(checksum)
            targets, callback = self._subscribers.targets(acknowledged=False), self._subscribers.function
            finished: Finished = _ask(engine, Accept(feed_id_of(feed_id), targets, callback, checksum))
            return finished

    def rollback(self, feed_id: str | int, history: History = 1, newest: str | None = None) -> Finished:
        """Publish an earlier version again, as a new one, and pause the feed.

        All who hear of new versions hear of this one. After `resume`, a download is held if it has the content of
        one of the versions that were rolled back.

        Args:
            feed_id: The feed.
            history: The version to go back to: 1 for the one before the newest, a version id, a checksum, or a time.
            newest: The id of the version that you found bad. If a later one has come meanwhile, nothing is changed.

        Returns:
            The `finished` status. `changed` is false if the newest version has that content already.

        Raises:
            VersionNotFound: `history` names no stored version, or counts back over versions that were pruned; or
                `newest` is no longer the newest.
            CacheError: Its file is damaged, or `max_cache_size` has no room for it.
        """
        with self._engine() as engine:
            feed_id = feed_id_of(feed_id)
            number = self._store.read(lambda catalog: rollback_target(catalog, feed_id, history))
            targets, callback = self._subscribers.targets(acknowledged=False), self._subscribers.function
            newest = None if newest is None else str(newest)
            with staged_copy(self._store, feed_id, number) as staged:
                finished: Finished = _ask(engine, Rollback(feed_id, targets, callback, number, newest, staged))
            return finished

    def pause(self, feed_id: str | int) -> None:
        """Stop all downloads of the feed, in every process, until `resume`. One that is running is cancelled.

        Meanwhile calls get the newest stored version, even if they are forced. With `uri`, or if nothing is stored,
        they fail with FeedPaused.

        Args:
            feed_id: The feed.

        Raises:
            UnknownFeed: The id is neither configured nor stored.
        """
        with self._engine() as engine:
            _ask(engine, Pause(self.status_download(feed_id)["feed_id"]))

    def resume(self, feed_id: str | int) -> None:
        """End a pause. The feed is then downloaded whenever it is due. It does nothing to a feed that is not paused.

        Args:
            feed_id: The feed.

        Raises:
            UnknownFeed: The id is neither configured nor stored.
        """
        with self._engine() as engine:
            call = Resume(self.status_download(feed_id)["feed_id"])
            if not self._has_no_cache(engine):
                _ask(engine, call)

    def forget(self, feed_id: str | int) -> None:
        """Drop all that is stored for a feed, and free its disk space. Its version ids are not used again.

        With a PostgreSQL catalog, the files go an hour later.

        Args:
            feed_id: The feed.

        Raises:
            UnknownFeed: Nothing is stored under this id.
            DownloadStillRunning: A download of this feed is running or queued.
        """
        with self._engine() as engine:
            if self._has_no_cache(engine):
                raise nothing_stored(feed_id_of(feed_id))
            tries = itertools.count()

            def forget() -> None:
                with suppress(UnknownFeed) if next(tries) else nullcontext():  # the first may have worked after all
                    _ask(engine, Forget(feed_id_of(feed_id)))

            reserve.spend_if_needed(self._store.folder, forget)
            reserve.keep(self._store.folder)  # there may be room for it now

    def close(self, cancel: bool = False) -> None:
        """Wait for the accepted downloads, their callbacks and the packing of older versions, and end all threads.

        Meanwhile only callbacks may start downloads. Reading still works afterwards. From a callback, it does not wait.

        Args:
            cancel: Don't wait, but end the downloads as `interrupted`. It then returns within a second.
        """
        engine = self._engines.get()
        if not cancel:
            self._deliver_old_messages(engine)
        engine.close(cancel=cancel)
        if self._server:
            self._server.close()
        self.feed_cache.close()

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.close(cancel=kind is not None and issubclass(kind, KeyboardInterrupt | SystemExit))

    # Calls that only read

    def status_download(self, feed_id: str | int) -> Status:
        """Tell how far the feed's download is, or how its last one ended.

        Args:
            feed_id: The feed.

        Returns:
            A dict whose `state` is "in_progress", "finished", "failed" or "never_fetched".

        Raises:
            UnknownFeed: The id is neither configured nor stored.
        """
        [summary] = self._listing().statuses([feed_id_of(feed_id)])
        if summary["status"]["state"] == "never_fetched" and not summary["paused"]:
            self._feeds.require(summary["feed_id"])
        return summary["status"]

    def get_feed_history(self, feed_id: str | int) -> list[HistoryEntry]:
        """List the feed's stored versions.

        Args:
            feed_id: The feed.

        Returns:
            `{"feed_id", "version", "date", "checksum", "size", "origin"}` for each, newest first. An unknown id has
            none.
        """
        self._carry_on_handed_over()
        return self.feed_cache.get_feed_history(feed_id)

    def get_attempts(self, feed_id: str | int, since: datetime.date | str | None = None) -> list[Attempt]:
        """Tell how a feed's last 20 downloads ended, or list its failures and new versions.

        Args:
            feed_id: The feed.
            since: A date or datetime, or one as ISO text. List each failure and each new version since then, up to 30
                days back. A run of one failure is one entry, which also has `count` and `first_date`.

        Returns:
            `{"status", "duration", "bytes"}` for each, newest first. Empty for an unknown id.
        """
        self._carry_on_handed_over()
        return self.feed_cache.get_attempts(feed_id, since)

    def feed_ids(self) -> list[str]:
        """List the configured ids.

        Returns:
            Those in a `feeds` mapping, in `feeds_from`, and in the config server's index. Those of a `feeds` callable
            can't be listed.

        Raises:
            SourceUnavailable: The config server does not give its index, or the function in `feeds_from` has never
                answered.
            ConfigError: The file in `feeds_from` has never been read.
        """
        return self._feeds.ids()

    def check_config(self, read_secrets: bool = True) -> list[ConfigProblem]:
        """List all that is wrong with a `feeds` mapping, `feeds_from` and `alerts`. It asks neither cache nor server.

        Args:
            read_secrets: Also find what would fail only when a download starts, such as a secret that can't be read.

        Returns:
            `{"feed_id", "message"}` for each problem. `feed_id` is None for the defaults, and for an id that is bad.
        """
        errors = list(self._feeds.all_problems(read_secrets))
        errors += [error for one in self._subscribers.alerts if read_secrets and (error := one.problem())]
        return [{"feed_id": error.feed_id, "message": str(error)} for error in errors]

    def send_test_alert(self) -> list[str]:
        """Send a test message to each receiver in `alerts`, on this thread. It leaves the cache alone.

        Returns:
            A sentence for each receiver that did not take it.

        Raises:
            ConfigError: The manager has no `alerts`.
        """
        if not self._subscribers.alerts:
            raise ConfigError("there are no `alerts` to test", advice="add an Apprise address at the top of the config")
        problems = []
        for receiver in self._subscribers.alerts:
            try:
                receiver.send_test()
            except FeedError as error:
                problems.append(f"{receiver.name}: {error}")
        return problems

    def list_feeds(self, feed_ids: FeedIds | None = None) -> list[Summary]:
        """Summarise feeds.

        Args:
            feed_ids: One id or several. By default all that are configured or stored, in the order of their ids.

        Returns:
            `{"feed_id", "status", "newest", "checked", "next_check", "paused", "failures", "failing_since",
            "last_failure", "held", "hold", "host", "moved", "moved_to", "configured"}` for each.
        """
        listing = self._listing()
        return list(listing.summaries(listing.all_ids() if feed_ids is None else id_list(feed_ids)))

    def list_running(self) -> list[InProgress]:
        """List the downloads that have a worker, in any process. It is quick however many feeds are stored or queued.

        Returns:
            The `in_progress` status of each, in the order of the feeds' ids.
        """
        ids = sorted(feed.feed_id for feed in self._store.read(lambda catalog: catalog.running()))
        return [one["status"] for one in self._listing().statuses(ids) if one["status"]["state"] == "in_progress"]

    @contextmanager
    def _engine(self, *, while_closing: bool = False) -> Iterator[Engine]:
        """This process's engine, for the length of one call."""
        engine = self._engines.get()
        if not while_closing:
            engine.require_open()
        self._deliver_old_messages(engine)
        self._carry_on_handed_over()
        try:
            yield engine
        finally:
            # A uWSGI master may fork at any moment after the call, and must have no threads of ours then.
            if in_uwsgi_master() and not engine.is_engine_thread and not engine.inbox.closing:
                engine.close(cancel=False)
                self._engines.take()

    def _listing(self) -> FeedListing:
        self._carry_on_handed_over()
        engine = self._engines.peek()
        return FeedListing(self._store, self._feeds, engine.show_live_counters if engine else lambda status: None)

    def _download_and_open(self, feed_id: str, force: bool, uri: str | None, deadline: float | None) -> FeedStream:
        with self._engine() as engine:
            spec = self._spec_or_fail(
                engine, feed_id, force, uri, self._subscribers.targets(acknowledged=False), deadline
            )
            stream = None if force else open_unless_due(self._store, spec)
            while not stream:
                call = Get(feed_id, spec, self._subscribers.function)
                if deadline is None:
                    engine.send(call)
                else:
                    call = engine.send_or_share(call)
                finished = _result_by(deadline, call.answer, feed_id)
                try:
                    stream = open_result(self._store, spec, finished)
                except CacheError as error:  # if the stored file is damaged, have a download repair it, once
                    if error.transient or (spec.repair and call.began_download):
                        raise
                    spec = attrs.evolve(spec, repair=True)
            return stream

    def _deliver_old_messages(self, engine: Engine) -> None:
        """An earlier process may have left messages for our receivers in the outbox."""
        if self._subscribers.receivers:
            engine.start()

    def _has_no_cache(self, engine: Engine) -> bool:
        """A command that has nothing to change must not create a cache, which would hide a mistyped folder."""
        engine.inbox.require_open(while_closing=True)
        return engine.inbox.idle and bool(missing_cache(self._store))

    def _carry_on_handed_over(self) -> None:
        """In a web server's worker, restart the downloads that an earlier worker left when it exited."""
        if in_server_worker() and not in_uwsgi_master():
            self._handed_over.carry_on(self._engines.get().send)

    def _probe(self, feed_id: str, settings: Mapping[str, Any]) -> ProbeReport:
        load("feedkit.download.probe.run")
        from feedkit.download.probe.run import probe

        return probe(self._store, feed_id, partial(self._feeds.settings_with, feed_id, settings))

    def _spec(self, feed_id: str | int, force: bool, uri: str | None, targets: Mapping[bytes, str]) -> FetchSpec:
        feed_id = feed_id_of(feed_id)
        settings = self._feeds.settings(feed_id, uri)
        # If another server worker carries this download on, it calls its callback only for a new version. An empty
        # occasion says that none can carry it on: a `uri` may hold a secret, so it is never stored.
        occasion = ON_VERSION if uri is None else ""
        return FetchSpec(feed_id, settings, bool(force), uri, targets=targets, callback_occasion=occasion)

    def _spec_or_fail(
        self,
        engine: Engine,
        feed_id: str | int,
        force: bool,
        uri: str | None,
        targets: Mapping[bytes, str],
        deadline: float | None = None,
    ) -> FetchSpec:
        try:
            if deadline is None or not self._feeds.may_be_slow:
                return self._spec(feed_id, force, uri, targets)
            looked_up = in_background(partial(self._spec, feed_id, force, uri, targets), "look-up")
            return _result_by(deadline, looked_up, str(feed_id))
        except DownloadStillRunning:
            raise
        except FeedError as error:
            recorded = InterruptSafeFuture[Any]()
            if self._record_failure(engine, error, uri, recorded):
                with suppress(FeedError):
                    _result_by(deadline, recorded, str(feed_id))  # waits for the commit
            raise

    def _record_failure(self, engine: Engine, error: FeedError, uri: str | None, answer: Future[Any]) -> bool:
        """Have the actor store an error from `_spec`, and put it into `answer`. False if it is not stored."""
        if error.feed_id is None or uri is not None or isinstance(error, UnknownFeed):
            return False
        with suppress(CacheError):
            engine.send(FailToStart(error.feed_id, error, self._subscribers.targets(acknowledged=False), answer=answer))
            return True
        return False


def _ask(engine: Engine, call: Call) -> Any:
    """Send a command to the actor, and wait for its answer or its error."""
    engine.send(call)
    return call.answer.result()


def _result_by(deadline: float | None, future: Future[T], feed_id: str) -> T:
    try:
        error = future.exception(None if deadline is None else max(0, deadline - time.monotonic()))
    except futures.TimeoutError:
        advice = "it goes on, so ask again later"
        raise DownloadStillRunning(
            "the download did not end within `wait`", feed_id, advice=advice, transient=True
        ) from None
    if error:  # several callers may share it
        raise error if deadline is None or not isinstance(error, FeedError) else error.replace()
    return future.result()


def _executor_for(broker: str | None) -> NewExecutor | None:
    if broker is None:
        return None
    try:
        from feedkit.cluster.dispatch import CeleryExecutor
    except ImportError:
        raise missing_extra("`broker`", "cluster") from None
    broker_name("broker", broker)  # raises for a bad address
    return partial(CeleryExecutor, broker)
