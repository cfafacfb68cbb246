"""The Celery task. It runs on a Celery worker's thread, and has that process's own manager adopt the download."""

from __future__ import annotations

import logging
import random
import sys
from functools import partial
from typing import Any, Protocol

import celery
import celery.signals
import kombu
import kombu.pools
from attrs import evolve

from feedkit._util.fork import PerProcess
from feedkit.cache.decisions import Decision, FetchSpec, decide
from feedkit.cache.transitions import Transitions
from feedkit.cluster.broker import QUEUE, TASK
from feedkit.cluster.redis_keys import DEFAULT_KEYS, DefaultKeysStep
from feedkit.config.directory import FeedDirectory
from feedkit.engine.lifecycle import Engine
from feedkit.engine.messages import Adopt
from feedkit.errors import ConfigError, FeedError
from feedkit.feed_state import Feed
from feedkit.notify.bus import broker_options

log = logging.getLogger("feedkit")


class Manager(Protocol):
    """The parts of a DownloadManager that a worker uses. manager.py imports this package, so we can't import it."""

    broker: str | None
    workers: int
    per_host: int
    _feeds: FeedDirectory
    _engines: PerProcess[Engine]


def register(app: celery.Celery, manager: Manager) -> None:
    """Have the workers of a Celery app run the downloads of every manager with the same config.

    Args:
        app: Your Celery app. It gets the task `feedkit.download`, and its workers also serve that task's queue.
        manager: A DownloadManager with a `broker`.

    Raises:
        ConfigError: The manager has no `broker`.
    """
    if not manager.broker:
        raise ConfigError("a worker needs `broker` in its config")

    def download(task: Any, feed_id: str, download_id: str, uri: str | None, repair: bool) -> None:
        try:
            host_is_full = _run(manager, feed_id, download_id, uri, repair)
        except (FeedError, RuntimeError) as error:  # the caller's manager sends it again
            log.warning("feed %r: %s", feed_id, error)
            return
        if host_is_full:
            connection = app.connection_for_write(transport_options=DEFAULT_KEYS)
            with kombu.pools.producers[connection].acquire(block=True) as producer:
                raise task.retry(countdown=random.uniform(0.1, 0.5), argsrepr=repr(feed_id), producer=producer)

    def listen(instance: Any, **_: object) -> None:
        if instance.app is app:
            app.amqp.queues.select_add(QUEUE)
            _warn_of_other_broker(app, manager)

    app.task(
        download,
        name=TASK,
        bind=True,
        shared=False,
        lazy=False,
        ignore_result=True,
        max_retries=None,
        serializer="json",
    )
    app.steps["consumer"].add(DefaultKeysStep)
    celery.signals.celeryd_after_setup.connect(listen, weak=False)


def _warn_of_other_broker(app: celery.Celery, manager: Manager) -> None:
    """This is no error, since two addresses may lead to one broker."""
    if _place_of(app.connection_for_read()) != _place_of(kombu.Connection(manager.broker)):
        log.warning("this Celery app's broker has another address than feedkit's `broker`; downloads may never arrive")


def _place_of(connection: Any) -> tuple[str, int, str]:
    info = connection.info()
    database = info["virtual_host"].strip("/") or "0"  # Redis's default
    return info["hostname"], info["port"], database


def _run(manager: Manager, feed_id: str, download_id: str, uri: str | None, repair: bool) -> bool:
    """Returns when the download has ended. True means that its host has no free slot, so try again later."""
    try:
        spec = FetchSpec(feed_id, manager._feeds.settings(feed_id, uri), uri=uri, repair=repair)
        call = Adopt(feed_id, partial(adopt, spec, download_id, manager.per_host))
    except FeedError as error:
        call = Adopt(feed_id, partial(reject, feed_id, download_id, error))
    manager._engines.get().send(call)
    return bool(call.answer.result())


def worker_app(manager: Manager) -> celery.Celery:
    """Make the app behind `feedkit worker`: one process, with a thread for each of the manager's `workers`.

    Args:
        manager: A DownloadManager with a `broker`.

    Returns:
        A Celery app that serves only feedkit's queue.

    Raises:
        ConfigError: The manager has no `broker`.
    """
    app = celery.Celery("feedkit", set_as_current=False, fixups=[])
    register(app, manager)
    options = broker_options(manager.broker or "")
    celery.signals.worker_ready.connect(_announce)
    app.conf.update(
        broker_read_url=manager.broker,
        broker_write_url=manager.broker,
        broker_use_ssl=options.get("ssl"),
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        task_queues=[QUEUE],
        task_default_queue=QUEUE.name,
        worker_pool="threads",
        worker_concurrency=manager.workers,
        worker_prefetch_multiplier=1,
        worker_enable_remote_control=False,
    )
    return app


def _announce(**_: object) -> None:
    print("feedkit worker ready.", file=sys.__stdout__, flush=True)  # Celery has taken sys.stdout over


def adopt(spec: FetchSpec, download_id: str, per_host: int, transitions: Transitions, runner: str) -> Decision | bool:
    """Become the download's runner. If that can't be, returns whether to try again later."""
    catalog = transitions.catalog
    feed = _if_waiting_for_a_runner(transitions, spec.feed_id, download_id)
    if not (feed and (claim := feed.claim)):
        return False
    decision = decide(catalog, transitions.objects, evolve(spec, force=claim.forced))
    if decision.last_check.fingerprint != claim.fingerprint:
        problem = "the worker has other settings for it than the caller; give both one config"
        transitions.abort(feed, ConfigError(problem))
        return False
    on_this_host = catalog.running(claim.host) if claim.host else []
    if sum(1 for other in on_this_host if other.claim and catalog.alive(other.claim.runner)) >= per_host:
        return True
    if claim.runner:
        transitions.found_dead_owner = True
    transitions.set_claim(feed, evolve(claim, runner=runner, queued=False, wanted=False, bytes=0))
    return evolve(decision, spec=spec, verdict="due", claim=feed.claim)


def reject(feed_id: str, download_id: str, error: FeedError, transitions: Transitions, runner: str) -> bool:
    """End the download, because the worker can't get the feed's settings. There is no need to try again."""
    if feed := _if_waiting_for_a_runner(transitions, feed_id, download_id):
        transitions.abort(feed, error.replace(finding=f"on the worker, {error.finding}"))
    return False


def _if_waiting_for_a_runner(transitions: Transitions, feed_id: str, download_id: str) -> Feed | None:
    """None if that download has ended, or a living worker already runs it."""
    feed = transitions.catalog.feed(feed_id)
    is_current = feed.claim and feed.claim.download_id == download_id
    return feed if feed.claim and is_current and not transitions.catalog.alive(feed.claim.runner) else None
