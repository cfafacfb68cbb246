"""Four processes of four threads make random calls on one cache, and are killed and frozen at random.

python -m benchmarks.soak [--calls 30000] [--kills 2000] [--postgres]

Half of the kills are freezes instead, of up to twice the silence after which a process counts as dead. That silence is
shortened here. Meanwhile each process now and then runs out of descriptors, and PostgreSQL is restarted.
"""

import argparse
import contextlib
import gzip
import hashlib
import multiprocessing
import os
import random
import resource
import signal
import tempfile
import threading
import time
import traceback
from pathlib import Path

import feedkit
from feedkit.cache.db import base
from feedkit.cache.db.postgres import RECONNECT_SECONDS
from feedkit.engine import packer
from tests.support import csv
from tests.support.daemons import Postgres, open_folder
from tests.support.http import Server, ok, static, status

PROCESSES, THREADS, FEEDS = 4, 4, 12
EXPECTED = (
    *(feedkit.DownloadStillRunning, feedkit.DownloadCancelled, feedkit.VersionNotFound),
    *(feedkit.BrokenPipe, feedkit.SourceUnavailable, feedkit.InvalidContent),
)
SILENCE = 0.6
HISTORY = 5
RESTART_EVERY = 400  # kills and freezes
CALLS, READS, FAULTS = range(3)


def bodies(group):
    """Feeds share contents in pairs, so that pruning, packing and deduplication meet."""
    return [csv(rows, f"group{group}") for rows in (5, 300, 310, 3000, 3100, 50_000)]


def source(group):
    steps = [ok(b"<html>Closed</html>"), status(400)]
    for number, body in enumerate(bodies(group)):
        etag = f'"{number}"'
        steps += [static(body, etag)] * 3 + [ok(gzip.compress(body, 1)), static(body, etag, cut=len(body) // 2)]
    return lambda exchange: random.choice(steps)(exchange)


def one_call(manager, allowed):
    """True if it read a feed and found it right."""
    feed, force = random.randrange(FEEDS), random.random() < 0.3
    calls = {"get": 6, "old": 4, "start": 3, "submit": 2, "status": 3, "cancel": 1, "history": 1, "import": 1}
    match random.choices(list(calls), list(calls.values()))[0]:
        case "get" | "old" as call:
            options = {"force_download": force} if call == "get" else {"history": random.randrange(HISTORY)}
            with manager.get_feed(feed, **options) as stream:
                checksum = hashlib.md5(stream.read()).hexdigest()
            assert checksum == stream.version["checksum"]
            assert checksum in allowed[feed // 2]
            return True
        case "start":
            manager.start_download(feed, force, callback=len)
        case "submit":
            assert manager.submit(feed, force).result(120)["checksum"] in allowed[feed // 2]
        case "status":
            found = manager.status_download(feed)
            assert found.get("error_code") != "cache_error", found
        case "cancel":
            manager.cancel_download(feed)
        case "history":
            assert len(manager.get_feed_history(feed)) <= HISTORY + 2  # and those that the reader has
        case "import":
            for update in manager.feed_cache.updates("db", feed):
                with update.open() as stream:
                    assert hashlib.md5(stream.read()).hexdigest() == update.version["checksum"]
                update.done()
                return True
    return False


def new_manager(folder, url, catalog):
    base.LONGEST_SILENCE, packer.GATHER_SECONDS, packer.REST_SECONDS = SILENCE, 0.01, 0
    feeds = {feed: f"{url}/{feed // 2}" for feed in range(FEEDS)}
    # A shorter body is a new version here.
    defaults = {"history": HISTORY, "cooldown": 0, "retries": 1, "strict": False}
    return feedkit.DownloadManager(folder, feeds, defaults=defaults, catalog=catalog)


def user(arguments, allowed, counters, slot):
    manager = new_manager(*arguments)

    def work(first):
        while True:
            try:
                counters[first + READS] += one_call(manager, allowed)
            except EXPECTED:
                pass
            except Exception as error:
                if isinstance(error, feedkit.CacheError) and error.transient:  # a new call during a fault
                    time.sleep(0.02)
                    continue
                counters[first + FAULTS] += 1
                traceback.print_exc()
            counters[first + CALLS] += 1

    for number in range(THREADS):
        threading.Thread(target=work, args=(3 * (slot * THREADS + number),), daemon=True).start()
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    while True:
        time.sleep(random.uniform(0.3, 4))
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
        time.sleep(random.uniform(0, 0.1))
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def freeze(process):
    """Returns the timer that wakes it."""

    def wake():
        with contextlib.suppress(ProcessLookupError):
            os.kill(process.pid, signal.SIGCONT)

    os.kill(process.pid, signal.SIGSTOP)
    timer = threading.Timer(2 * SILENCE * random.random() ** 3, wake)
    timer.start()
    return timer


def soak(calls, kills, postgres):
    catalog = postgres and postgres.new_catalog()
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["feedkit.engine.actor", "feedkit.cache.versions.diffs", "tests.support.http"])
    counters = context.RawArray("q", 3 * PROCESSES * THREADS)  # no lock, which a kill would leave held
    allowed = [{hashlib.md5(body).hexdigest() for body in bodies(group)} for group in range(FEEDS // 2)]
    with Server() as server, tempfile.TemporaryDirectory() as folder:
        for group in range(FEEDS // 2):
            server.script(f"/{group}", source(group))
        arguments, killed, started = (folder, server.url, catalog), 0, time.monotonic()

        def spawn(slot):
            process = context.Process(target=user, args=(arguments, allowed, counters, slot), daemon=True)
            process.start()
            return process

        users, seen, moved = [spawn(slot) for slot in range(PROCESSES)], 0, started
        wakers = []
        while (done := sum(counters[CALLS::3])) < calls or killed < kills:
            time.sleep(random.uniform(0, 0.02))
            seen, moved = done, time.monotonic() if done > seen else moved
            assert time.monotonic() - moved < 60, "all calls hang"
            if killed < kills and done >= calls * killed / kills:
                slot, killed = random.randrange(PROCESSES), killed + 1
                if killed % 2:
                    wakers.append(freeze(users[slot]))
                else:
                    users[slot].kill()
                    users[slot].join()
                    users[slot] = spawn(slot)
                if postgres and killed % RESTART_EVERY == RESTART_EVERY // 2:
                    postgres.stop(signal.SIGINT)
                    postgres.start()
        for waker in wakers:
            waker.join()
        for process in users:
            process.kill()
            process.join()

        if postgres:  # for so long after a restart, even killed owners count as alive
            time.sleep(RECONNECT_SECONDS)
        with new_manager(*arguments) as manager:
            for group in range(FEEDS // 2):
                server.script(f"/{group}", bodies(group)[0])
            stuck = sum(bool(manager.submit(feed, True).exception(60)) for feed in range(FEEDS))
        problems, leftovers = manager.feed_cache.check(), [*Path(folder).glob("work/*"), *Path(folder).glob("hosts/*")]
        waiting = len(manager.feed_cache.store.read(lambda catalog: catalog.execute("SELECT 1 FROM to_pack")))
        totals = {
            "calls": done,
            "kills and freezes": killed,
            "requests": len(server.requests),
            "packed files": len(list(Path(folder).glob("objects/*.zst"))),
            "verified reads": sum(counters[READS::3]),
        }
        faults = {
            "faults": sum(counters[FAULTS::3]),
            "stuck feeds": stuck,
            "problems": len(problems),
            "leftovers": len(leftovers),
            "feeds that are not packed": waiting,
        }
    print(
        ", ".join(f"{count} {name}" for name, count in (totals | faults).items()),
        f"in {time.monotonic() - started:.0f} s",
    )
    return int(any(faults.values()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=30_000)
    parser.add_argument("--kills", type=int, default=2000)
    parser.add_argument("--postgres", action="store_true", help="start a PostgreSQL server, in place of SQLite")
    args = parser.parse_args()
    with open_folder() as data, Postgres(data) if args.postgres else contextlib.nullcontext() as daemon:
        raise SystemExit(soak(args.calls, args.kills, daemon))
