"""A process or a database that is frozen, and faults that pass."""

import concurrent.futures
import contextlib
import os
import signal

import pytest

import feedkit
from feedkit import DownloadManager
from feedkit.engine.actor import Actor
from tests.support import csv, md5, read, until
from tests.support.catalog import write_lock
from tests.support.children import child
from tests.support.daemons import Postgres, open_folder
from tests.support.http import Stall, status

SILENCE = 2
SHORT_SILENCE = f"feedkit.cache.db.base.LONGEST_SILENCE = {SILENCE}\n"


@pytest.fixture
def short_silence(monkeypatch):
    monkeypatch.setattr("feedkit.cache.db.base.LONGEST_SILENCE", SILENCE)


@pytest.fixture
def catalog(any_catalog):
    return any_catalog


@contextlib.contextmanager
def frozen(process, cache):
    with write_lock(cache):  # so that it is not frozen with the lock in hand
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
    yield
    process.send_signal(signal.SIGCONT)


def test_a_frozen_download_is_taken_over_and_never_publishes(
    short_silence, new_manager, server, folder, catalog, cache
):
    url = server.script("/feed", stall := Stall(csv(1), after=5), csv(2))
    code = SHORT_SILENCE + "say(manager.get_feed('acme').version['checksum'])"
    with child(code, folder, url, catalog) as sleeper:
        stall.wait()
        manager = new_manager(lambda feed_id: url, per_host=1)
        waiting = [manager.submit("acme"), manager.submit("needs the host's slot")]
        with pytest.raises(concurrent.futures.TimeoutError):
            waiting[0].result(1.5 * SILENCE)  # a stalled download's process still gives signs of life
        with frozen(sleeper, cache):
            stall.release()
            assert [future.result(30)["checksum"] for future in waiting] == [md5(csv(2))] * 2
        assert sleeper.stdout.read().strip() == md5(csv(2))
    manager.close()
    assert (len(manager.get_feed_history("acme")), cache.check(), os.listdir(folder / "work")) == (1, [], [])


def test_a_process_that_was_taken_over_takes_a_new_host_slot(
    short_silence, new_manager, server, folder, catalog, cache
):
    url = server.script("/feed", first := Stall(csv()), second := Stall(csv()))
    with child(SHORT_SILENCE + "manager.get_feed('acme').close()", folder, url, catalog) as sleeper:
        first.wait()
        with frozen(sleeper, cache):
            until(lambda: cache.list_feeds()[0]["status"]["state"] == "failed")
            with new_manager() as manager:  # it cleans up after the sleeper
                read(manager, "other", uri=server.script("/other", csv()))
            assert os.listdir(folder / "hosts") == []
        second.wait()
        assert len(os.listdir(folder / "hosts")) == 1
        second.release()


def test_a_frozen_process_that_nobody_replaced_goes_on(short_silence, server, folder, catalog, cache):
    url = server.script("/feed", stall := Stall(csv(), after=5))
    code = SHORT_SILENCE + "manager.start_download('acme', callback=lambda final: say(final['state']))"
    with child(code, folder, url, catalog) as sleeper:
        stall.wait()
        with frozen(sleeper, cache):
            until(lambda: cache.list_feeds()[0]["status"]["state"] == "failed")
        stall.release()
        assert (sleeper.stdout.read(), len(server.requests)) == ("finished\n", 1)


def test_a_process_that_wakes_gives_up_a_slot_that_another_has_taken(
    short_silence, new_manager, server, folder, catalog, cache, monkeypatch
):
    monkeypatch.setattr("feedkit.cache.owner.CLEAN_UP_EVERY", 3600)  # so that its claim is still there when it wakes
    url = server.script("/feed", first := Stall(csv()), second := Stall(csv()), csv())
    code = "manager = feedkit.DownloadManager(folder, catalog=catalog or None, per_host=1)\n"
    with child(
        SHORT_SILENCE + code + "say(manager.submit('a', uri=url).result()['state'])", folder, url, catalog
    ) as sleeper:
        first.wait()
        new_manager(per_host=1).start_download("b", uri=url)
        with frozen(sleeper, cache):
            second.wait()
        assert first.dropped.wait(30)
        assert len(server.requests) == 2
        second.release()
        assert sleeper.stdout.read() == "finished\n"


def test_a_frozen_process_loses_the_dirigents_deliveries(short_silence, new_manager, server, folder, catalog, cache):
    url, dirigent = server.script("/feed", csv()), server.script("/done", stall := Stall(b""), status(204))
    code = f"manager = feedkit.DownloadManager(folder, dirigent={dirigent!r}, catalog=catalog or None)\n"
    code += "manager.get_feed('a', uri=url); input()"
    with child(SHORT_SILENCE + code, folder, url, catalog) as sleeper:
        stall.wait()
        with frozen(sleeper, cache):
            read(new_manager(dirigent=dirigent), "a", uri=url)
            until(lambda: [request.target for request in server.requests].count("/done") == 2)


def test_a_process_frozen_inside_a_write_gives_errors_in_time_and_no_lasting_harm(
    acme, server, folder, catalog, monkeypatch
):
    manager = acme(csv())
    code = f"manager.feed_cache.store.write(lambda _: say() or os.kill(os.getpid(), {signal.SIGSTOP:d}))"
    with child(code, folder, server.url, catalog) as sleeper, monkeypatch.context() as patch:
        patch.setattr("feedkit.engine.actor.LONGEST_LOCK_WAIT", 0.3)
        sleeper.stdout.readline()
        with pytest.raises(feedkit.CacheError, match=r"stays locked.*stopped process"):
            read(manager)
    assert read(manager) == csv()


def test_accepted_downloads_wait_out_a_lack_of_descriptors(server, folder, catalog):
    url = server.script("/feed", *[csv()] * 20, stall := Stall(csv()))
    code = """
import resource
futures = [manager.submit(number) for number in range(100)]
while manager.status_download(99)['state'] != 'in_progress': time.sleep(0.01)  # only then are all accepted
say()
input()
limits = resource.getrlimit(resource.RLIMIT_NOFILE)
resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
try: manager.start_download('new')
except feedkit.CacheError as error: say(error)
input()
time.sleep(0.3)
undone = sum(not future.done() for future in futures)
resource.setrlimit(resource.RLIMIT_NOFILE, limits)
say(undone >= 80, {future.exception() for future in futures}, manager.feed_cache.check())
"""
    with child(code, folder, url, catalog) as process:
        process.stdout.readline()
        stall.wait()
        print(file=process.stdin, flush=True)
        assert process.stdout.readline().startswith("feed 'new': this process has run out of file descriptors")
        stall.release()
        print(file=process.stdin, flush=True)
        assert process.stdout.read() == "True {None} []\n"


def test_a_new_call_fails_at_once_without_descriptors_although_a_poll_has_worked_since(acme, server, monkeypatch):
    manager, poll, calls = acme(stall := Stall(csv())), Actor._poll, []

    def poll_just_after_a_call(actor):
        if not calls:
            monkeypatch.setattr("feedkit._util.descriptors.none_left", lambda: True)
            with concurrent.futures.ThreadPoolExecutor(1) as caller:
                calls.append(caller.submit(manager.submit, "new", uri=server.url).result())
        poll(actor)

    accepted = manager.submit("acme")
    stall.wait()
    monkeypatch.setattr("feedkit.policy.LONGEST_FAULT", 600)
    monkeypatch.setattr(Actor, "_poll", poll_just_after_a_call)
    assert "file descriptors" in str(until(lambda: calls)[0].exception(20))
    monkeypatch.undo()
    stall.release()
    assert accepted.exception(30) is None


@pytest.fixture
def own_postgres():
    with open_folder() as folder, Postgres(folder) as daemon:
        yield daemon


@pytest.mark.services
def test_accepted_downloads_of_several_managers_wait_out_a_restart_of_postgresql(
    server, folder, own_postgres, monkeypatch
):
    server.fallback = stall = Stall(csv())
    catalog, heard = own_postgres.new_catalog(), []
    one, two = (DownloadManager(folder, lambda feed_id: server.url, catalog=catalog) for _ in range(2))
    with one, two:
        acks = [one.start_download(f"a{number}", callback=heard.append) for number in range(20)]
        futures = [two.submit(number) for number in range(100)]
        until(lambda: len(one.list_feeds()) == 120)
        own_postgres.stop(signal.SIGQUIT)
        stall.release()
        assert "the catalog postgresql://" in str(two.submit("new").exception(10))
        own_postgres.start()
        assert {future.exception(30) for future in futures} == {None}
    assert {(final["download_id"], final["state"]) for final in heard} == {
        (ack["download_id"], "finished") for ack in acks
    }
    assert (len(server.requests), one.feed_cache.check(), os.listdir(folder / "work")) == (120, [], [])

    monkeypatch.setattr("feedkit.policy.LONGEST_FAULT", 0.5)
    server.fallback = stall = Stall(csv())
    with DownloadManager(folder, catalog=catalog) as manager:
        waiting = manager.submit("late", uri=server.url)
        stall.wait()
        own_postgres.stop(signal.SIGQUIT)
        assert isinstance(waiting.exception(30), feedkit.CacheError)


@pytest.mark.services
def test_a_frozen_postgresql_gives_errors_in_time(server, folder, own_postgres, monkeypatch):
    catalog = own_postgres.new_catalog() + "&connect_timeout=2"
    with DownloadManager(folder, {"acme": server.script("/feed", csv())}, catalog=catalog) as manager:
        read(manager)
        with own_postgres.frozen(), monkeypatch.context() as patch:
            patch.setattr("feedkit.cache.db.postgres_connection.ANSWER_WITHIN", 0.5)
            for call in manager.status_download, manager.start_download:
                with pytest.raises(feedkit.CacheError, match=r"no answer within|timeout"):
                    call("acme")
        assert manager.submit("acme", force_download=True).result(30)["state"] == "finished"


@pytest.mark.parametrize("went_through", [True, False])
def test_a_commit_whose_fate_is_unknown_leaves_no_feed_stuck(acme, server, monkeypatch, went_through):
    manager, other = acme(stall := Stall(csv(1))), server.script("/other", csv(2))
    waiting = manager.submit("acme")
    stall.wait()
    store, failures = manager.feed_cache.store, []
    real = store.write

    def write(work, **options):
        """Fails a batch of commands after its last statement."""

        def run(transitions):
            result = work(transitions)
            if isinstance(result, list) and result and failures and not went_through:
                raise failures.pop()
            return result

        result = real(run, **options)
        if isinstance(result, list) and result and failures:
            raise failures.pop()
        return result

    monkeypatch.setattr(store, "write", write)
    failures.append(feedkit.CacheError("the connection broke", transient=True))
    with pytest.raises(feedkit.CacheError, match="connection broke"):
        manager.start_download("other", uri=other)
    assert read(manager, "other", uri=other) == csv(2)

    failures.append(feedkit.CacheError("the connection broke", transient=True))
    stall.release()
    assert (waiting.result(30)["version"], failures, manager.feed_cache.check()) == ("v1", [], [])
    assert (len(manager.get_feed_history("acme")), len(server.requests)) == (1, 2)
