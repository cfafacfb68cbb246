"""Fail operation N, or die there, for every N. And the order of syncs, which no kill can show."""

import contextlib
import errno
import itertools
import os
import signal
import sqlite3

import psycopg
import pytest

import feedkit
from feedkit import DownloadManager, FeedCache
from feedkit.cache.db import sqlite
from feedkit.cache.files import staging
from tests.support import csv, md5, noise, read
from tests.support.children import exit_code, forked

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
OLD, NEW, NEXT = csv(5), csv(300, "b" * 4000), csv(300, "c")  # NEW arrives in more than one chunk


@pytest.fixture
def catalog(any_catalog):
    return any_catalog


def intercept(patch, hook):
    """Have `hook(name, arguments)` called before each change to the disk, and after each commit."""

    def wrap(owner, name, applies=lambda *arguments: True):
        real = getattr(owner, name)

        def wrapper(*arguments, **options):
            if not applies(*arguments):
                return real(*arguments, **options)
            hook(name, arguments)
            result = real(*arguments, **options)
            if name == "commit":
                hook("committed", arguments)
            return result

        patch.setattr(owner, name, wrapper)

    for name in "write", "fsync", "replace", "rename", "unlink", "mkdir", "chmod":
        wrap(os, name)
    wrap(os, "open", lambda path, flags, *_: flags & os.O_CREAT)
    # Only transactions that write.
    wrap(
        sqlite.Connection,
        "rows",
        lambda connection, sql, *_: setattr(
            connection, "wrote", sql[0] in "IUD" or getattr(connection, "wrote", False)
        ),
    )
    wrap(sqlite.Connection, "commit", lambda connection: vars(connection).pop("wrote", False))
    wrap(
        psycopg.Connection,
        "commit",
        lambda connection: connection.execute("SELECT txid_current_if_assigned()").fetchone()[0],
    )


def fail(name):
    if name.startswith("commit"):
        return sqlite3.OperationalError("database or disk is full")
    return OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.mark.slow
@pytest.mark.parametrize("fresh", [False, True], ids=["pruning", "new cache"])
@pytest.mark.parametrize("fault", ["once", "from then on", "kill"])
def test_whichever_operation_fails_the_cache_stays_whole(tmp_path, server, catalog, request, monkeypatch, fault, fresh):
    monkeypatch.setattr("feedkit.cache.db.postgres.Postgres.grace", 0)
    feeds, hit = {"acme": {"location": server.url + "/feed", "history": 1, "cooldown": 0}}, set()
    operations, nth = (
        ["write", "fsync", "replace", "rename", "unlink", "mkdir", "chmod", "open", "commit", "committed"],
        0,
    )
    while operations:
        folder, address = (
            tmp_path / f"{operations[0]}{nth}",
            catalog and request.getfixturevalue("postgres").new_catalog(),
        )
        manager, count = DownloadManager(folder, feeds, catalog=address), itertools.count()
        if not fresh:
            server.script("/feed", OLD)
            with DownloadManager(folder, feeds, catalog=address) as earlier:
                read(earlier)
        server.script("/feed", NEW)

        struck = []

        def hook(name, arguments, nth=nth, count=count, struck=struck, operation=operations[0]):
            if (name == operation and next(count) == nth) or (struck and fault == "from then on"):
                struck.append(name)
                if fault == "kill":
                    os.kill(os.getpid(), signal.SIGKILL)
                raise psycopg.errors.DiskFull("full") if catalog and name.startswith("commit") else fail(name)

        def download(manager=manager, hook=hook):
            with pytest.MonkeyPatch.context() as patch:
                intercept(patch, hook)
                error = manager.submit("acme").exception(30)
                if fault != "once":
                    manager.close()
            return error

        if fault == "kill":
            error = code = exit_code(forked(download))
            assert code in (0, -signal.SIGKILL)
            reached = bool(code)
        else:
            error = download()
            assert error is None or isinstance(error, feedkit.CacheError)
            reached = bool(struck)

        with FeedCache(folder, address) as cache:
            stored = [cache.open("acme", entry["version"]).read() for entry in cache.get_feed_history("acme")]
            assert stored == [NEW] or (error and stored == ([] if fresh else [OLD]))
            assert cache.check() == [] or (fresh and "there is no cache" in cache.check()[0])
        server.script("/feed", NEXT)
        with manager if fault == "once" else DownloadManager(folder, feeds, catalog=address) as later:
            assert read(later) == NEXT
        with DownloadManager(folder, feeds, catalog=address) as last:
            read(last)
        assert (os.listdir(folder / "objects"), os.listdir(folder / "work")) == ([md5(NEXT)], [])
        if reached:
            hit.add(operations[0])
            nth += 1
        else:
            operations, nth = operations[1:], 0
    assert hit >= {"write", "fsync", "replace", "commit", "committed"} | (set() if fresh else {"unlink"})


def test_finished_comes_after_file_folder_and_commit_are_synced_in_that_order(acme, folder, monkeypatch, catalog):
    monkeypatch.setattr("feedkit.cache.db.postgres.Postgres.grace", 0)
    manager, events = acme(OLD, NEW, history=1), []
    read(manager)
    old_object = str(folder / "objects" / md5(OLD))

    def note(name, arguments):
        if name == "fsync":
            synced = os.fstat(arguments[0])
            if os.path.samestat(synced, (folder / "objects").stat()):
                events.append("sync folder")
            elif synced.st_size == len(NEW):
                events.append("sync file")
        elif name == "commit":
            setting = arguments[0].execute("SHOW synchronous_commit" if catalog else "PRAGMA synchronous").fetchone()
            events.append("synced commit" if setting[0] in ("on", 2) else "commit")
        elif name == "replace" or (name, *arguments) == ("unlink", old_object):
            events.append(name)

    intercept(monkeypatch, note)
    manager.start_download("acme", callback=lambda status: events.append(status["state"]))
    manager.close()
    steps = [event for event in events if event != "commit"]
    if catalog:  # a claim must survive a restart of the server
        assert steps.pop(0) == "synced commit"
    assert steps == ["sync file", "replace", "sync folder", "synced commit", "unlink", "finished"]


def test_a_failed_background_sync_fails_the_download(acme, monkeypatch):
    """The kernel reports a write error once, so the last sync would succeed."""
    manager = acme(OLD, NEW)
    read(manager)
    monkeypatch.setattr(staging, "SYNC_EVERY", 1000)
    faults = iter([OSError(errno.EIO, "Input/output error")])

    def hook(name, arguments):
        if name == "fsync" and (fault := next(faults, None)):
            raise fault

    intercept(monkeypatch, hook)
    with pytest.raises(feedkit.CacheError, match="Input/output error"):
        read(manager)


OPERATIONS = ["write", "fsync", "replace", "rename", "unlink", "open", "commit", "committed"]
A, B, C, D, E = (noise(2000, tag) for tag in "abcde")
# For each way of deleting: what is stored or held before it, and after it.
WAYS = {
    "budget": ({A, B, C}, {C, D}),
    "lower history": ({A, B, C}, {C}),
    "keep_for": ({A, B, C}, {B, C}),
    "forget": ({A, B, C}, set()),
    "strays": ({A, B, C}, {A, B, C}),
    "backup": ({A, B, C}, {A, B, C}),
    "replaced hold": ({A, B, C, E}, {A, B, C, D}),
    "discarded hold": ({A, B, C, E}, {A, B, C}),
    "accept": ({A, B, C, E}, {C, E}),
    "rollback": ({A, B, C}, {A, C}),
    "done": ({A, B, C}, {B, C}),
    "forget_reader": ({A, B, C}, {B, C}),
}
HOLD = {"require": ["ean"]}


def stored_bodies(cache):
    names = [entry["version"] for entry in cache.get_feed_history("acme")]
    names += ["held" for feed in cache.list_feeds() if feed["held"]]
    return {cache.open("acme", name).read() for name in names}


def finish_updates(cache):
    for update in cache.updates("db"):
        update.done()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("way", "any_catalog", "fault"),
    [
        *((way, "sqlite", fault) for way in WAYS for fault in ("fail", "kill")),
        # The two that are left out delete as "budget" does, and would each add half a minute.
        *(
            pytest.param(way, "postgres", "kill", marks=pytest.mark.services)
            for way in WAYS
            if way not in ("accept", "rollback")
        ),
    ],
    indirect=["any_catalog"],
)
def test_whichever_operation_fails_each_way_of_deleting_takes_only_its_own(
    tmp_path, server, catalog, request, monkeypatch, way, fault
):
    """The feed has the versions A, B and C, and E may be held. Each way does all of its deleting, or none.

    A budget deletes in two steps, before and after packing.
    """
    monkeypatch.setattr("feedkit.cache.db.postgres.Postgres.grace", 0)
    settings = {
        "lower history": {"history": 1, "keep_for": 0},
        "keep_for": {"history": 2, "keep_for": 0},
        "replaced hold": HOLD,
    }.get(way, {})
    before, wanted = WAYS[way]
    budget = 2 * len(A) + 500 if way in ("budget", "accept", "rollback") else None
    has_reader = way in ("done", "forget_reader")  # only the reader keeps A then

    def delete(folder, address):
        feeds = {"acme": {"location": server.url + "/feed", "cooldown": 0, **settings}}
        with DownloadManager(folder, feeds, catalog=address, max_cache_size=budget) as manager:
            if way == "forget":
                manager.forget("acme")
            elif way == "strays":
                manager.feed_cache.remove_strays()
            elif way == "backup":
                manager.feed_cache.backup(folder.with_suffix(".backup"))
            elif way == "accept":
                manager.accept("acme")
            elif way == "rollback":
                manager.rollback("acme", md5(A))
            elif way == "done":
                finish_updates(manager.feed_cache)
            elif way == "forget_reader":
                manager.feed_cache.forget_reader("db")
            else:
                with contextlib.suppress(feedkit.FeedHeld):
                    manager.submit("acme").result(30)

    def prepare(folder, address):
        feeds = {"acme": {"location": server.script("/feed", D, A, B, C, E), "cooldown": 0, "history": 2}}
        with DownloadManager(folder, feeds, catalog=address) as manager:
            read(manager)
            manager.feed_cache.backup(folder.with_suffix(".backup"))
            manager.forget("acme")
        defaults = {} if has_reader else {"keep_for": "1d"}
        with DownloadManager(folder, feeds, catalog=address, defaults=defaults) as manager:
            assert read(manager) == A
            if has_reader:
                finish_updates(manager.feed_cache)
            assert [read(manager), read(manager)] == [B, C]
        if E in before:
            with DownloadManager(folder, feeds, catalog=address, defaults=HOLD) as manager:
                assert isinstance(manager.submit("acme").exception(30), feedkit.FeedHeld)
        (folder / "objects" / md5(b"stray")).write_bytes(b"stray")
        server.script("/feed", D if D in wanted else C)  # a forked child can't change the script

    def new_cache(name):
        place = tmp_path / name, catalog and request.getfixturevalue("postgres").new_catalog()
        prepare(*place)
        return place

    undisturbed, calls = new_cache("undisturbed"), []
    with pytest.MonkeyPatch.context() as patch:
        intercept(patch, lambda name, _: calls.append(name))
        delete(*undisturbed)

    for operation, nth in [(name, nth) for name in OPERATIONS for nth in range(calls.count(name))]:
        folder, address = new_cache(f"{operation}{nth}")
        count = itertools.count()

        def hook(name, arguments, operation=operation, nth=nth, count=count, folder=folder):
            if name == operation and next(count) == nth:
                folder.with_suffix(".struck").write_text("")
                if fault == "kill":
                    os.kill(os.getpid(), signal.SIGKILL)
                raise fail(name)

        def disturbed(hook=hook, folder=folder, address=address):
            with pytest.MonkeyPatch.context() as patch, contextlib.suppress(feedkit.CacheError):
                intercept(patch, hook)
                delete(folder, address)

        if fault == "kill":
            assert exit_code(forked(disturbed)) in (0, -signal.SIGKILL)
        else:
            disturbed()

        with FeedCache(folder, address) as cache, FeedCache(folder.with_suffix(".backup")) as backup:
            stored = stored_bodies(cache)
            assert stored in (before, wanted) or (budget and wanted < stored <= before | wanted)
            assert stored_bodies(backup) in ({D}, {A, B, C})
            assert way == "strays" or cache.check() == [f"objects/{md5(b'stray')!r} belongs to no version"]
            is_done = not cache.list_feeds("acme")[0]["held"] if way == "accept" else stored != before
            if way not in ("forget", "accept", "forget_reader") or not is_done:
                delete(folder, address)
            with DownloadManager(folder, catalog=address, max_cache_size=budget) as sweeper:
                sweeper.cancel_download("any")
            files = {md5(body) for body in wanted} | (set() if way == "strays" else {md5(b"stray")})
            names = {name.removesuffix(".zst") for name in os.listdir(folder / "objects")}
            assert (stored_bodies(cache), names) == (wanted, files)
            assert not any(reader["behind"] for reader in cache.list_readers())
            if way == "backup":
                assert (stored_bodies(backup), backup.check()) == (wanted, [])
                assert len(os.listdir(backup.path / "objects")) == 3
    assert (tmp_path / "unlink0.struck").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("any_catalog", "fault"),
    [
        *(("sqlite", fault) for fault in ("once", "from then on", "kill")),
        *(pytest.param("postgres", fault, marks=pytest.mark.services) for fault in ("from then on", "kill")),
    ],
    indirect=["any_catalog"],
)
def test_whichever_operation_of_packing_fails_every_version_stays(tmp_path, catalog, request, monkeypatch, fault):
    """The publish packs a plain file, makes a patch of a whole one, and prunes the base of a reader's version."""
    monkeypatch.setattr("feedkit.cache.db.postgres.Postgres.grace", 0)
    source, bodies = tmp_path / "export", [csv(300) + b"300,x,%d\n" % number for number in range(5)]
    feeds = {"acme": {"location": source.as_uri(), "cooldown": 0, "history": 3}}

    def publish(folder, address, *numbers):
        with DownloadManager(folder, feeds, catalog=address) as manager:
            for number in numbers:
                source.write_bytes(bodies[number])
                read(manager)

    def new_cache(name):
        place = tmp_path / name, catalog and request.getfixturevalue("postgres").new_catalog()
        publish(*place, 0)
        with FeedCache(*place) as cache:
            finish_updates(cache)
        publish(*place, 1, 2, 3)
        return place

    undisturbed, calls = new_cache("undisturbed"), []
    with pytest.MonkeyPatch.context() as patch:
        intercept(patch, lambda name, _: calls.append(name))
        publish(*undisturbed, 4)
    wanted_files = {path.name: path.read_bytes() for path in (undisturbed[0] / "objects").iterdir()}
    assert set(wanted_files) == {md5(bodies[4]), *(f"{md5(bodies[number])}.zst" for number in (0, 2, 3))}

    for operation, nth in [(name, nth) for name in OPERATIONS for nth in range(calls.count(name))]:
        folder, address = new_cache(f"{operation}{nth}")
        count, struck = itertools.count(), []

        def hook(name, arguments, operation=operation, nth=nth, count=count, struck=struck):
            if (name == operation and next(count) == nth) or (struck and fault == "from then on"):
                struck.append(name)
                if fault == "kill":
                    os.kill(os.getpid(), signal.SIGKILL)
                raise psycopg.errors.DiskFull("full") if catalog and name.startswith("commit") else fail(name)

        def disturbed(hook=hook, folder=folder, address=address):
            with pytest.MonkeyPatch.context() as patch, contextlib.suppress(feedkit.CacheError):
                intercept(patch, hook)
                publish(folder, address, 4)

        if fault == "kill":
            assert exit_code(forked(disturbed)) in (0, -signal.SIGKILL)
        else:
            disturbed()
        with FeedCache(folder, address) as cache:
            assert stored_bodies(cache) in (set(bodies[:4]), set(bodies) - {bodies[1]})
            assert cache.check() == []
            publish(folder, address, 4)
            assert (stored_bodies(cache), cache.check()) == (set(bodies) - {bodies[1]}, [])
            assert {path.name: path.read_bytes() for path in (folder / "objects").iterdir()} == wanted_files
            assert sum(cache.disk_usage("acme").values()) == sum(map(len, wanted_files.values()))
            assert os.listdir(folder / "work") == []


def test_a_plain_file_goes_only_after_its_packed_one_is_synced_placed_and_committed(acme, folder, monkeypatch, catalog):
    monkeypatch.setattr("feedkit.cache.db.postgres.Postgres.grace", 0)
    manager, events = acme(OLD, NEW), []
    assert [read(manager), read(manager)] == [OLD, NEW]

    def note(name, arguments):
        if name == "fsync":
            is_folder = os.path.samestat(os.fstat(arguments[0]), (folder / "objects").stat())
            events.append("sync folder" if is_folder else "sync file")
        elif name == "commit":
            setting = arguments[0].execute("SHOW synchronous_commit" if catalog else "PRAGMA synchronous").fetchone()
            events.extend(["synced commit"] if setting[0] in ("on", 2) else [])
        elif name == "replace" or (name, *arguments) == ("unlink", str(folder / "objects" / md5(OLD))):
            events.append(name)

    intercept(monkeypatch, note)
    manager.close()
    assert events == ["synced commit", "sync file", "replace", "sync folder", "synced commit", "unlink"]
