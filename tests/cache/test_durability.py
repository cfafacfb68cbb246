"""Fail operation N, or die there, for every N. And the order of syncs, which no kill can show."""

import contextlib
import errno
import itertools
import os
import shutil
import signal
import sqlite3

import psycopg
import pytest

import feedkit
from feedkit import DownloadManager, FeedCache
from feedkit.cache.db import sqlite
from feedkit.cache.files import staging
from feedkit.cache.files.objects import Objects
from tests.support import csv, md5, noise, read
from tests.support.children import exit_code, forked

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
OLD, NEW, NEXT = csv(5), csv(300, "b" * 4000), csv(300, "c")  # NEW arrives in more than one chunk
OPERATIONS = ["write", "fsync", "replace", "rename", "unlink", "mkdir", "chmod", "open", "commit", "committed"]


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


class Fault:
    """A hook that strikes at one call of an operation: "once", "from then on", or with a "kill"."""

    def __init__(self, kind, operation, nth, catalog):
        self._kind, self._operation, self._nth, self._catalog = kind, operation, nth, catalog
        self._calls = itertools.count()
        self.has_struck = False

    def __call__(self, name, arguments):
        is_due = name == self._operation and next(self._calls) == self._nth
        if is_due or (self.has_struck and self._kind == "from then on"):
            self.has_struck = True
            if self._kind == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            if not name.startswith("commit"):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            raise psycopg.errors.DiskFull("full") if self._catalog else sqlite3.OperationalError("disk is full")

    def disturb(self, work, *arguments, may_raise=(feedkit.CacheError,)):
        """Call `work`. A kill ends only a child process."""

        def disturbed():
            with pytest.MonkeyPatch.context() as patch, contextlib.suppress(*may_raise):
                intercept(patch, self)
                work(*arguments)

        if self._kind == "kill":
            code = exit_code(forked(disturbed))
            assert code in (0, -signal.SIGKILL)
            self.has_struck = bool(code)
        else:
            disturbed()


def calls_of(work, *arguments):
    """Each operation that `work` makes, with the number of earlier calls of the same."""
    names = []
    with pytest.MonkeyPatch.context() as patch:
        intercept(patch, lambda name, _: names.append(name))
        work(*arguments)
    return [(name, nth) for name in OPERATIONS for nth in range(names.count(name))]


def copies_of(folder, catalog):
    """Yields copies of a closed cache and of the files beside it, which is much quicker than building each.

    They take turns in one PostgreSQL catalog, whose rows are put back for each.
    """
    with psycopg.connect(catalog, autocommit=True) if catalog else contextlib.nullcontext() as connection:
        sql = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
        tables = [name for (name,) in connection.execute(sql)] if catalog else []
        for table in tables:
            connection.execute(f"CREATE TEMPORARY TABLE saved_{table} AS TABLE {table}")
        for number in itertools.count():
            for table in tables:
                connection.execute(f"DELETE FROM {table}; INSERT INTO {table} TABLE saved_{table}")
            yield shutil.copytree(folder.parent, folder.parent.with_suffix(f".{number}")) / folder.name


@pytest.mark.slow
@pytest.mark.parametrize("fresh", [False, True], ids=["pruning", "new cache"])
@pytest.mark.parametrize("fault", ["once", "from then on", "kill"])
def test_whichever_operation_fails_the_cache_stays_whole(tmp_path, server, catalog, request, monkeypatch, fault, fresh):
    monkeypatch.setattr("feedkit.cache.db.postgres.Postgres.grace", 0)
    feeds = {"acme": {"location": server.script("/feed", OLD), "history": 1, "cooldown": 0}}
    if fresh:
        new_catalog = request.getfixturevalue("postgres").new_catalog if catalog else lambda: None
        caches = ((tmp_path / str(number), new_catalog()) for number in itertools.count())
    else:
        with DownloadManager(original := tmp_path / "home" / "cache", feeds, catalog=catalog) as earlier:
            read(earlier)
        caches = ((copy, catalog) for copy in copies_of(original, catalog))

    def next_cache():
        server.script("/feed", NEW)
        folder, address = next(caches)
        return folder, address, DownloadManager(folder, feeds, catalog=address)

    def download(manager):
        error = manager.submit("acme").exception(30)
        assert error is None or isinstance(error, feedkit.CacheError)
        results.append(error)
        if fault != "once":
            manager.close()

    results, struck = [], set()
    with next_cache()[2] as manager:
        calls = calls_of(download, manager)
    for operation, nth in calls:
        (folder, address, manager), hook, results = next_cache(), Fault(fault, operation, nth, catalog), []
        hook.disturb(download, manager, may_raise=())
        struck |= {operation} if hook.has_struck else set()
        has_failed = hook.has_struck if fault == "kill" else results != [None]

        with FeedCache(folder, address) as cache:
            stored = [cache.open("acme", entry["version"]).read() for entry in cache.get_feed_history("acme")]
            assert stored == [NEW] or (has_failed and stored == ([] if fresh else [OLD]))
            assert cache.check() == [] or (fresh and "there is no cache" in cache.check()[0])
        server.script("/feed", NEXT)
        with manager if fault == "once" else DownloadManager(folder, feeds, catalog=address) as later:
            assert read(later) == NEXT
        with DownloadManager(folder, feeds, catalog=address) as last:
            read(last)
        assert (os.listdir(folder / "objects"), os.listdir(folder / "work")) == ([md5(NEXT)], [])
    assert struck >= {"write", "fsync", "replace", "commit", "committed"} | (set() if fresh else {"unlink"})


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
        *((way, "sqlite", fault) for way in WAYS for fault in ("once", "kill")),
        # The two that are left out delete as "budget" does.
        *(
            pytest.param(way, "postgres", "kill", marks=pytest.mark.services)
            for way in WAYS
            if way not in ("accept", "rollback")
        ),
    ],
    indirect=["any_catalog"],
)
def test_whichever_operation_fails_each_way_of_deleting_takes_only_its_own(
    tmp_path, server, catalog, monkeypatch, way, fault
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

    def delete(folder):
        feeds = {"acme": {"location": server.url + "/feed", "cooldown": 0, **settings}}
        with DownloadManager(folder, feeds, catalog=catalog, max_cache_size=budget) as manager:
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

    def prepare(folder):
        feeds = {"acme": {"location": server.script("/feed", D, A, B, C, E), "cooldown": 0, "history": 2}}
        with DownloadManager(folder, feeds, catalog=catalog) as manager:
            read(manager)
            manager.feed_cache.backup(folder.with_suffix(".backup"))
            manager.forget("acme")
        defaults = {} if has_reader else {"keep_for": "1d"}
        with DownloadManager(folder, feeds, catalog=catalog, defaults=defaults) as manager:
            assert read(manager) == A
            if has_reader:
                finish_updates(manager.feed_cache)
            assert [read(manager), read(manager)] == [B, C]
        if E in before:
            with DownloadManager(folder, feeds, catalog=catalog, defaults=HOLD) as manager:
                assert isinstance(manager.submit("acme").exception(30), feedkit.FeedHeld)
        (folder / "objects" / md5(b"stray")).write_bytes(b"stray")
        server.script("/feed", D if D in wanted else C)  # a forked child can't change the script

    prepare(original := tmp_path / "home" / "cache")
    copies, struck = copies_of(original, catalog), set()
    for operation, nth in calls_of(delete, next(copies)):
        folder, hook = next(copies), Fault(fault, operation, nth, catalog)
        hook.disturb(delete, folder)
        struck |= {operation} if hook.has_struck else set()

        with FeedCache(folder, catalog) as cache, FeedCache(folder.with_suffix(".backup")) as backup:
            stored = stored_bodies(cache)
            assert stored in (before, wanted) or (budget and wanted < stored <= before | wanted)
            assert stored_bodies(backup) in ({D}, {A, B, C})
            assert way == "strays" or cache.check() == [f"objects/{md5(b'stray')!r} belongs to no version"]
            is_done = not cache.list_feeds("acme")[0]["held"] if way == "accept" else stored != before
            if way not in ("forget", "accept", "forget_reader") or not is_done:
                delete(folder)
            with DownloadManager(folder, catalog=catalog, max_cache_size=budget) as sweeper:
                sweeper.cancel_download("any")
            files = {md5(body) for body in wanted} | (set() if way == "strays" else {md5(b"stray")})
            names = {name.removesuffix(".zst") for name in os.listdir(folder / "objects")}
            assert (stored_bodies(cache), names) == (wanted, files)
            assert not any(reader["behind"] for reader in cache.list_readers())
            if way == "backup":
                assert (stored_bodies(backup), backup.check()) == (wanted, [])
                assert len(os.listdir(backup.path / "objects")) == 3
    assert "unlink" in struck


@pytest.mark.slow
@pytest.mark.parametrize(
    ("any_catalog", "fault"),
    [
        *(("sqlite", fault) for fault in ("once", "from then on", "kill")),
        *(pytest.param("postgres", fault, marks=pytest.mark.services) for fault in ("from then on", "kill")),
    ],
    indirect=["any_catalog"],
)
def test_whichever_operation_of_packing_fails_every_version_stays(tmp_path, catalog, monkeypatch, fault):
    """The publish packs a plain file, makes a patch of a whole one, and prunes the base of a reader's version."""
    monkeypatch.setattr("feedkit.cache.db.postgres.Postgres.grace", 0)
    source, bodies = tmp_path / "export", [csv(300) + b"300,x,%d\n" % number for number in range(5)]
    feeds = {"acme": {"location": source.as_uri(), "cooldown": 0, "history": 3}}

    def publish(folder, *numbers):
        with DownloadManager(folder, feeds, catalog=catalog) as manager:
            for number in numbers:
                source.write_bytes(bodies[number])
                read(manager)

    publish(original := tmp_path / "home" / "cache", 0)
    with FeedCache(original, catalog) as cache:
        finish_updates(cache)
    publish(original, 1, 2, 3)
    copies = copies_of(original, catalog)
    calls = calls_of(publish, undisturbed := next(copies), 4)
    wanted_files = {path.name: path.read_bytes() for path in (undisturbed / "objects").iterdir()}
    assert set(wanted_files) == {md5(bodies[4]), *(f"{md5(bodies[number])}.zst" for number in (0, 2, 3))}

    for operation, nth in calls:
        Fault(fault, operation, nth, catalog).disturb(publish, folder := next(copies), 4)
        with FeedCache(folder, catalog) as cache:
            assert stored_bodies(cache) in (set(bodies[:4]), set(bodies) - {bodies[1]})
            assert cache.check() == []
            publish(folder, 4)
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


def test_a_placed_file_may_go_before_its_failed_commit_is_tried_again(acme, folder, monkeypatch):
    """Until then no row names it, so another process may delete it along with a pruned version of that content."""
    manager, sync = acme(OLD, NEXT), Objects.sync
    read(manager)

    def fail_once(_):
        monkeypatch.setattr(Objects, "sync", sync)
        (folder / "objects" / md5(NEXT)).unlink()
        raise OSError(errno.EMFILE, "Too many open files")

    monkeypatch.setattr(Objects, "sync", fail_once)
    assert (read(manager), manager.feed_cache.check()) == (NEXT, [])
    assert [one["status"].get("error_code") for one in manager.get_attempts("acme")] == [None, "interrupted", None]
