"""Celery workers on feeds that are bound by latency, and what a download costs the catalog."""

import statistics
import time

import psycopg

from benchmarks.race import report, timed
from benchmarks.site import write_feed
from tests.support.cluster import Cluster
from tests.support.daemons import Postgres, Redis, open_folder

COUNT, SLOTS, LATENCY = 320, 4, 0.25


def sweep(manager, ids, md5):
    seconds, sums = timed(lambda: {future.result()["checksum"] for future in [manager.submit(one) for one in ids]})
    assert sums == {md5}
    return seconds


def counters(catalog):
    """The next transaction id, which only writers use up."""
    with psycopg.connect(catalog, autocommit=True) as connection:
        return connection.execute("SELECT txid_current()").fetchone()[0]


def run(site):
    md5, took = write_feed(site.www / "feed", 20_000), {}
    with open_folder() as folder, Postgres(folder) as postgres, Redis() as redis:
        for workers in 1, 4:
            (home := site.scratch / str(workers)).mkdir()
            with Cluster(home, catalog := postgres.new_catalog(), redis.url) as cluster:
                slow = {f"slow{number}": f"{site.http}/after-{LATENCY}/feed" for number in range(COUNT)}
                quick = {f"quick{number}": f"{site.http}/feed" for number in range(1000)}
                manager = cluster.configure(slow | quick, per_host=1000)
                for _ in range(workers):
                    cluster.worker(SLOTS)
                before = counters(catalog)
                took[workers] = sweep(manager, slow, md5)
                writes = (counters(catalog) - before) / COUNT
                rate = len(quick) / sweep(manager, quick, md5)
                print(f"{workers} x {SLOTS} slots: {writes:.1f} writes a download; without latency {rate:.0f} a second")
        report(f"{COUNT} feeds, {LATENCY} s latency, 4 workers", took[4], "1 worker", took[1], faster=3.4)

        # One download at a time, so that each step is a transaction of its own and none waits for the lock.
        with Cluster(site.scratch, postgres.new_catalog(), None) as cluster:
            manager, held = cluster.configure(quick), []
            sweep(manager, ["quick0"], md5)
            real = manager.feed_cache.store.database.transaction

            def measured(work, *, write, **options):
                started = time.perf_counter()
                result = real(work, write=write, **options)
                held.extend([time.perf_counter() - started] * write)
                return result

            manager.feed_cache.store.database.transaction = measured
            for one in list(quick)[1:301]:
                sweep(manager, [one], md5)
            print(f"a write transaction holds the lock for {statistics.mean(held) * 1000:.1f} ms on average")
