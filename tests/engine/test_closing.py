"""How a manager starts and ends: close, exit, Ctrl-C, and being dropped."""

import gc
import os
import signal
import subprocess
import sys
import threading

import pytest

import feedkit
from feedkit import DownloadManager
from feedkit.engine import actor
from tests.support import csv, read, until
from tests.support.http import Stall


def ours():
    return {thread for thread in threading.enumerate() if thread.name.startswith("feedkit-")}


def test_the_constructor_starts_and_opens_nothing(folder):
    gc.collect()
    threads, descriptors = ours(), set(os.listdir("/dev/fd"))
    manager = DownloadManager(folder, {"acme": "http://127.0.0.1:1/"}, dirigent="http://127.0.0.1:1/")
    assert ours() <= threads
    assert len(os.listdir("/dev/fd")) <= len(descriptors)
    assert manager.status_download("acme")["state"] == "never_fetched"
    assert not folder.exists()


def test_importing_loads_no_extra_and_installs_no_handler():
    code = "import feedkit, logging, sys; print(logging.getLogger('feedkit').handlers, *sys.modules)"
    handlers, *modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    heavy = {"celery", "kombu", "lxml", "psycopg", "paramiko", "rich", "werkzeug", "asyncio"}
    heavy |= {"feedkit.cli", "feedkit.web"}
    assert (handlers, heavy & set(modules)) == ("[]", set())


def test_close_waits_for_downloads_and_for_what_their_callbacks_start(acme, server):
    threads, heard = ours(), []
    manager = acme(stall := Stall(csv()))
    manager.start_download("acme", callback=lambda _: manager.start_download("acme", callback=heard.append))
    closer = threading.Thread(target=manager.close)
    closer.start()

    def refused():
        try:
            manager.submit("unknown")
        except RuntimeError:
            return True

    until(refused)
    stall.release()
    closer.join()
    assert [status["state"] for status in heard] == ["finished"]
    manager.close()
    for call in manager.start_download, manager.get_feed, manager.submit, manager.cancel_download, manager.accept:
        with pytest.raises(RuntimeError, match="closed"):
            call("acme")
    assert read(manager, history=0) == csv()
    until(lambda: ours() <= threads)


def test_close_from_a_callback_does_not_wait(acme):
    manager, closed = acme(csv()), threading.Event()
    manager.start_download("acme", callback=lambda _: manager.close() or closed.set())
    assert closed.wait(30)


@pytest.mark.parametrize("ending", [KeyboardInterrupt, SystemExit])
def test_ctrl_c_leaving_with_interrupts_running_and_queued_downloads(server, new_manager, cache, ending):
    server.fallback = stall = Stall(csv(), after=3)
    manager, heard = new_manager(lambda feed_id: server.url, workers=1), []
    manager.start_download("running", callback=heard.append)
    futures = [manager.submit(number) for number in range(3000)]
    stall.wait()
    with pytest.raises(ending), manager:
        raise ending
    assert {type(future.exception(30)) for future in futures} == {feedkit.DownloadInterrupted}
    assert until(lambda: heard)[0]["error_code"] == "interrupted"
    assert {feed["status"]["error_code"] for feed in cache.list_feeds()} == {"interrupted"}
    assert stall.dropped.wait(30)
    assert new_manager().start_download("running", uri=server.url)["result"] == "started"


def test_every_call_that_races_close_gets_an_answer(acme):
    for cancel in False, True, False, True:
        manager, futures = acme(csv()), []

        def ask(manager=manager, futures=futures):
            with pytest.raises(RuntimeError):  # noqa: PT012
                while True:
                    futures.append(manager.submit("acme"))

        threads = [threading.Thread(target=ask) for _ in range(3)]
        for thread in threads:
            thread.start()
        until(lambda futures=futures: len(futures) > 50)
        manager.close(cancel=cancel)
        for thread in threads:
            thread.join()
        assert {type(future.exception(30)) for future in futures} <= {type(None), feedkit.DownloadInterrupted}


def test_a_failure_of_the_actor_answers_every_caller_and_it_carries_on(acme, monkeypatch):
    manager = acme(Stall(csv()), csv())
    with monkeypatch.context() as patch:
        patch.setattr(actor.Actor, "_poll", lambda self: self.missing)
        with pytest.raises(feedkit.CacheError, match="AttributeError"):
            read(manager)
    assert manager.start_download("acme")["result"] == "started"


def test_a_dropped_manager_finishes_its_work_and_ends_its_threads(server, folder):
    threads = ours()
    future = DownloadManager(folder).submit("acme", uri=server.script("/feed", csv()))
    gc.collect()
    assert future.result(30)["changed"]
    until(lambda: ours() <= threads)


def test_work_goes_on_when_no_more_threads_can_be_started(acme, monkeypatch):
    manager = acme(csv(), csv(400_000))
    read(manager)
    real = threading.Thread.start

    def refuse(thread):
        if thread.name.startswith("feedkit-"):
            raise RuntimeError("can't create new thread at interpreter shutdown")
        real(thread)

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert manager.submit("acme").result(30)["version"] == "v2"
    assert manager.feed_cache.check() == []


SCRIPT = """
import concurrent.futures, sys, threading, time, feedkit
manager = feedkit.DownloadManager(sys.argv[1], lambda feed_id: sys.argv[2])
"""


def script(code, *arguments):
    command = [sys.executable, "-c", SCRIPT + code, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def test_a_script_that_just_ends_waits_for_its_downloads_and_callbacks(server, folder):
    url = server.script("/feed", stall := Stall(csv(100_000)))
    chain = "lambda _: manager.start_download('b', callback=lambda status: print(status['state']))"
    process = script(f"manager.start_download('a', callback={chain})", folder, url)
    stall.wait()
    stall.release()
    assert process.communicate(timeout=60) == ("finished\n", "")
    assert list((folder / "work").iterdir()) == []


def test_a_thread_that_outlives_the_main_one_can_still_ask_but_a_daemon_cannot_delay_the_exit(server, folder):
    code = """
def forever():
    try:
        while True: manager.get_feed('b', True).close()
    except RuntimeError: pass
def late():
    threading.main_thread().join()
    print(manager.submit('a').result()['state'])
manager.get_feed('a', True).close()
for _ in range(4): threading.Thread(target=forever, daemon=True).start()
threading.Thread(target=late).start()
"""
    assert script(code, folder, server.script("/feed", csv())).communicate(timeout=60) == ("finished\n", "")


@pytest.mark.parametrize(
    "code",
    [
        pytest.param(
            """
def handle():
    threading.main_thread().join()
    manager.start_download('b', callback=report)
(handler := threading.Thread(target=handle, daemon=True)).start()
manager.start_download('a'); threading.Thread(target=handler.join).start()""",
            id="a daemon thread of a server that outlives main",
        ),
        pytest.param(
            """
others = [feedkit.DownloadManager(sys.argv[1], lambda feed_id: sys.argv[2]) for _ in range(4)]
def pass_on(_):
    others.pop().start_download(len(others), True, callback=pass_on) if others else report(_)
for other in others: other.get_feed('a', True)
manager.start_download('b', callback=pass_on)""",
            id="callbacks that call other managers",
        ),
        pytest.param(
            """
import multiprocessing
def late():
    threading.main_thread().join()
    manager.start_download('a', callback=report)
multiprocessing.get_context('fork').Process(target=lambda: threading.Thread(target=late).start()).start()""",
            id="a late thread in a multiprocessing child",
        ),
        pytest.param(
            "manager.submit('').add_done_callback(lambda _: time.sleep(0.1) or report({'state': 'finished'}))",
            id="the callback of a future that failed at once",
        ),
    ],
)
def test_work_at_the_end_of_a_process_is_done(server, folder, code):
    report = "def report(status): print(status['state'], flush=True)\n"
    assert script(report + code, folder, server.script("/feed", csv())).communicate(timeout=60) == ("finished\n", "")


def test_a_signal_handler_may_close_in_the_middle_of_a_call(acme, monkeypatch):
    manager = acme(csv())

    class InterruptedSet(set):
        def add(self, call):
            super().add(call)
            manager.close()
            raise KeyboardInterrupt

    monkeypatch.setattr(manager._engines.get().inbox, "_unfinished", InterruptedSet())
    with pytest.raises(KeyboardInterrupt):
        manager.submit("acme")
    manager.close()
    assert manager.status_download("acme")["state"] == "finished"


@pytest.mark.parametrize("wait", ["time.sleep(60)", "manager.close()", "manager.get_feed('a')"])
def test_ctrl_c_ends_a_script_without_waiting_for_its_download(server, folder, cache, wait):
    process = script(f"manager.start_download('a'); print(flush=True); {wait}", folder, server.script("/", Stall(b"x")))
    process.stdout.readline()
    until(lambda: server.requests)
    process.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in process.communicate(timeout=30)[1]
    assert cache.list_feeds()[0]["status"]["error_code"] == "interrupted"
