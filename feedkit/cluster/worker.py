"""Beyond one machine: the Celery task, and moving a catalog to PostgreSQL. Needs the extra `cluster`."""

from __future__ import annotations

import logging
import os
import random
import sys
from typing import Any

import celery
import celery.signals

from feedkit.cache.catalog import Catalog
from feedkit.cache.db.base import TABLES
from feedkit.cache.db.postgres import Postgres
from feedkit.cache.db.sqlite import FILE
from feedkit.cache.reader import FeedCache
from feedkit.cluster.dispatch import QUEUE, TASK
from feedkit.errors import CacheError, ConfigError, FeedError
from feedkit.manager import DownloadManager
from feedkit.notify.bus import broker_options

PAGE = 5000
log = logging.getLogger("feedkit")


def register(app: celery.Celery, manager: DownloadManager) -> None:
    """Have the workers of this Celery app run the downloads of every manager with the same config."""
    if not manager.broker:
        raise ConfigError("a worker needs `broker` in its config")

    def download(task: Any, feed_id: str, download_id: str, uri: str | None, repair: bool) -> None:
        try:
            host_is_full = manager.run_claimed(feed_id, download_id, uri, repair)
        except (FeedError, RuntimeError) as error:  # the caller's manager sends it again
            log.warning("feed %r: %s", feed_id, error)
            return
        if host_is_full:
            raise task.retry(countdown=random.uniform(0.1, 0.5), argsrepr=repr(feed_id))

    def listen(instance: Any, **_: object) -> None:
        if instance.app is app:
            app.amqp.queues.select_add(QUEUE)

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
    celery.signals.celeryd_after_setup.connect(listen, weak=False)


def worker_app(manager: DownloadManager) -> celery.Celery:
    """The app behind `feedkit worker`: one process, with a thread for each of `workers`."""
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


def migrate(path: str | os.PathLike[str], catalog: str) -> None:
    """Move a cache's catalog, with all its history, from SQLite to the empty database at `catalog`."""
    with FeedCache(path) as cache:
        store = cache.store
        if not (cache.path / FILE).exists():
            raise CacheError(f"there is no SQLite catalog in {str(cache.path)!r}; check `feed_cache`")
        # The write lock is held until the folder is marked, after which SQLite's users are refused.
        with store.write() as ledger:
            source = ledger.catalog
            if any(source.holds(feed.claim) for feed in source.all_feeds()):
                raise CacheError("downloads are running; stop the programs that use this cache first")
            target = Postgres(store.folder, catalog)
            with target.taking_over(source.salt) as transaction:
                for table, columns in TABLES.items():
                    last = 0
                    sql = f"SELECT rowid, {columns} FROM {table} WHERE rowid > ? ORDER BY rowid LIMIT {PAGE}"
                    while rows := source.execute(sql, [last]):
                        Catalog(target, transaction).insert(f"{table} ({columns})", [row[1:] for row in rows])
                        last = rows[-1][0]
