"""Many processes on one cache."""

import contextlib
import ctypes
import multiprocessing
import os
import signal
import threading

import pytest

import feedkit
from feedkit import DownloadManager, FeedCache
from tests.support import csv, md5, read, until
from tests.support.catalog import write_lock
from tests.support.children import child, exit_code, forked
from tests.support.daemons import open_folder
from tests.support.http import Stall, status

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
BODY = csv(100_000)
DOWNLOADING = "say(manager.start_download('acme')['download_id']); manager.close()"


@pytest.fixture
def catalog(any_catalog):
    return any_catalog


def test_eight_processes_at_once_on_a_new_cache_cause_one_transfer(acme, server):
    manager, together = acme(BODY, cooldown="1h"), multiprocessing.get_context("fork").Barrier(8)

    def ask():
        together.wait(60)
        assert read(manager) == BODY

    assert [exit_code(process) for process in [forked(ask) for _ in range(8)]] == [0] * 8
    assert len(server.requests) == 1


def test_progress_refusal_and_cancel_work_from_another_process(acme, server, folder, catalog):
    manager = acme(stall := Stall(BODY, after=1000))
    code = "try: manager.get_feed('acme')\nexcept feedkit.FeedError as error: say(error.code)"
    with child(code, folder, server.url + "/feed", catalog) as other:
        running = until(lambda: (now := manager.status_download("acme")).get("bytes") == 1000 and now)
        assert (running["size"], running["queued"]) == (len(BODY), False)
        with pytest.raises(feedkit.DownloadStillRunning):
            manager.start_download("acme")
        assert manager.cancel_download("acme") is True
        assert stall.dropped.wait(30)
        assert other.stdout.read() == "cancelled\n"


def test_a_download_cancelled_elsewhere_never_publishes_even_before_its_owner_notices(acme, server, folder, catalog):
    manager = acme(stall := Stall(csv(1)), csv(2))
    with child(DOWNLOADING, folder, server.url + "/feed", catalog) as other:
        stall.wait()
        until(lambda: not manager.status_download("acme")["queued"])  # its last write
        with write_lock(manager.feed_cache):  # so that it is not frozen with the lock in hand
            other.send_signal(signal.SIGSTOP)
            os.waitpid(other.pid, os.WUNTRACED)
        stall.release()
        assert manager.cancel_download("acme")
        assert read(manager) == csv(2)
        other.send_signal(signal.SIGCONT)
        assert other.wait(30) == 0
    assert [entry["checksum"] for entry in manager.get_feed_history("acme")] == [md5(csv(2))]


def test_a_cancelled_download_cannot_publish_under_the_next_ones_claim(acme, monkeypatch):
    monkeypatch.setattr("feedkit.engine.actor.Actor._poll", lambda actor: None)  # its owner misses the cancel
    owner, other = acme(first := Stall(csv(1)), second := Stall(csv(2))), acme()
    cancelled = owner.submit("acme")
    first.wait()
    assert other.cancel_download("acme")
    following = other.submit("acme")
    second.wait()
    first.release()
    assert isinstance(cancelled.exception(30), feedkit.DownloadCancelled)
    assert other.get_feed_history("acme") == []
    second.release()
    assert following.result(30)["checksum"] == md5(csv(2))


@pytest.mark.parametrize(("step", "result"), [(csv(), "cooldown"), (status(404), "backoff")], ids=["ok", "404"])
def test_cooldown_and_back_off_hold_across_processes(acme, server, folder, catalog, step, result):
    manager = acme(step, cooldown="5m")
    with child(DOWNLOADING, folder, server.url + "/feed", catalog) as other:
        download_id = other.stdout.read().strip()
    assert manager.start_download("acme") == {"feed_id": "acme", "download_id": download_id, "result": result}


def test_after_a_kill_it_is_interrupted_starts_again_and_is_swept_up(acme, server, folder, catalog, cache):
    manager = acme(Stall(BODY, after=len(BODY) - 1), csv())
    with child(DOWNLOADING, folder, server.url + "/feed", catalog) as other:
        download_id = other.stdout.readline().strip()
        until(lambda: len(os.listdir(folder / "work")) == 2)
    failed = until(lambda: (now := manager.status_download("acme"))["state"] == "failed" and now)
    assert (failed["error_code"], failed["download_id"], cache.check()) == ("interrupted", download_id, [])
    assert manager.cancel_download("acme") is False
    assert read(manager) == csv()
    assert [one["status"].get("error_code") for one in manager.get_attempts("acme")] == [None, "interrupted"]
    manager.close()
    assert os.listdir(folder / "work") == []


@pytest.mark.parametrize("end", [signal.SIGKILL, signal.SIGINT])
def test_a_waiter_takes_over_from_a_process_that_died_or_closed(acme, server, folder, catalog, end):
    manager = acme(stall := Stall(BODY), csv())
    with child(DOWNLOADING, folder, server.url + "/feed", catalog) as other:
        stall.wait()
        waiting = manager.submit("acme")
        assert manager.submit("barrier", uri="file:///no/such/file").exception(30)
        other.send_signal(end)
        assert waiting.result(30)["checksum"] == md5(csv())


def test_a_forked_child_does_not_keep_its_killed_parents_claim_alive(acme, server, folder, catalog):
    manager = acme(Stall(BODY))
    code = "manager.start_download('acme')\nif not os.fork(): say(); sys.stdin.read(); os._exit(0)\nmanager.close()"
    with child(code, folder, server.url + "/feed", catalog) as parent:
        parent.stdout.readline()
        assert manager.status_download("acme")["state"] == "in_progress"
        parent.kill()
        until(lambda: manager.status_download("acme").get("error_code") == "interrupted")


def test_a_child_forked_mid_download_joins_it_and_can_run_its_own(acme, server):
    manager = acme(stall := Stall(csv(1)), csv(2), cooldown="1h")
    waiting = manager.submit("acme")
    stall.wait()

    def in_child():
        assert manager.status_download("acme")["state"] == "in_progress"
        assert read(manager, "other", uri=server.url + "/feed") == csv(2)
        assert read(manager) == csv(1)
        manager.start_download("acme", force_download=True)  # and it just ends

    process = forked(in_child)
    until(lambda: manager.get_feed_history("other"))
    stall.release()
    assert (waiting.result(30)["version"], exit_code(process)) == ("v1", 0)
    assert read(manager, history=0) == csv(2)


def test_forking_beside_busy_threads_is_safe(acme, cache):
    manager, stop = acme(csv()), threading.Event()

    def busy():
        while not stop.is_set():
            read(manager)

    threads = [threading.Thread(target=busy) for _ in range(3)]
    for thread in threads:
        thread.start()
    codes = [exit_code(forked(read, manager)) for _ in range(12)]
    stop.set()
    for thread in threads:
        thread.join()
    assert (codes, cache.check()) == ([0] * 12, [])


def test_forking_while_another_thread_creates_the_cache_is_safe(server, tmp_path):
    feeds = {"acme": server.script("/feed", csv())}
    for number in range(20):
        with DownloadManager(tmp_path / str(number), feeds) as manager:
            waiting = manager.submit("acme")
            assert (exit_code(forked(read, manager)), waiting.exception(30)) == (0, None)


def test_a_fork_that_runs_no_hooks_is_refused_while_the_catalog_is_open(server, folder):
    server.script("/feed", csv())
    code = "from tests.engine.test_processes import forks_without_hooks; say(*forks_without_hooks(manager))"
    with child(code, folder, server.url + "/feed") as process:
        assert process.stdout.read() == "1 0\n"


def forks_without_hooks(manager):
    """In a process of its own, since no other thread may be running."""
    read(manager)
    manager.close()
    for prepare in manager.list_feeds, manager.close:
        prepare()
        if pid := ctypes.PyDLL(None).fork():
            yield os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            continue
        with contextlib.suppress(feedkit.CacheError):
            os._exit(manager.status_download("acme")["state"] != "finished")
        os._exit(1)


def test_files_take_their_permissions_from_the_cache_folder(acme, folder):
    folder.mkdir()
    folder.chmod(0o2770)
    umask = os.umask(0o077)
    try:
        read(acme(csv()))
    finally:
        os.umask(umask)
    for path in folder.rglob("*"):
        expected = 0o2770 if path.is_dir() else 0o440 if path.parent.name == "objects" else 0o660
        assert (path.name, path.stat().st_mode & 0o7777) == (path.name, expected)


def as_user(uid, gid, action):
    def run():
        os.setgroups([gid])
        os.setgid(uid)
        os.setuid(uid)
        os.umask(0o077)
        action()

    return forked(run)


@pytest.mark.services
def test_cron_and_web_share_a_cache_as_two_users_and_an_importer_only_reads(server):
    """Changing user takes root, hence the mark."""
    url = server.script("/feed", csv(1), csv(2), stall := Stall(BODY, len(BODY) - 1), csv(3), csv(4))
    feeds, cron, web, importer, group = {"acme": {"location": url, "history": 1}}, 61001, 61002, 61003, 61000
    "warm".encode("idna")  # Python's own files may be out of those users' reach

    def fetch(expected):
        with DownloadManager(folder, feeds) as manager:
            assert read(manager, force_download=True) == expected

    def look(expected):
        with FeedCache(folder) as cache, DownloadManager(folder, feeds) as manager:
            assert cache.open("acme").read() == expected
            assert cache.check() == []
            assert manager.status_download("acme")["state"] in ("finished", "in_progress")
            with pytest.raises(feedkit.CacheError, match="permissions"):
                manager.cancel_download("acme")

    with open_folder() as folder:
        os.chown(folder, cron, group)
        folder.chmod(0o2775)
        for user, rows in (cron, 1), (web, 2):
            assert exit_code(as_user(user, group, lambda rows=rows: fetch(csv(rows)))) == 0
            assert exit_code(as_user(importer, importer, lambda rows=rows: look(csv(rows)))) == 0
        victim = as_user(cron, group, lambda: fetch(BODY))
        stall.wait()
        assert exit_code(as_user(importer, importer, lambda: look(csv(2)))) == 0
        victim.kill()
        victim.join()
        assert exit_code(forked(fetch, csv(3))) == 0, "as root"
        assert exit_code(as_user(web, group, lambda: fetch(csv(4)))) == 0
        assert (os.listdir(folder / "work"), os.listdir(folder / "objects")) == ([], [md5(csv(4))])
