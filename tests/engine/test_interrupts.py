"""Ctrl-C at any point of a public call, caught by the caller, leaves the manager usable."""

import json

import pytest

from tests.support import csv
from tests.support.children import child
from tests.support.http import ok, static

# A timer's signal raises KeyboardInterrupt wherever Python could run the handler for Ctrl-C.
CODE = """
import contextlib, faulthandler, gc, random, signal
gc.disable()  # so that what an interrupt has lost is still there at the fork
faulthandler.dump_traceback_later(100, exit=True)
random.seed(1)
signal.signal(signal.SIGALRM, signal.default_int_handler)
sys.unraisablehook = lambda _: None  # an interrupt inside a finalizer is dropped, and only printed
server = {"url": url + "/config/{feed_id}", "ttl": 0.005}
options = {"config_server": server, "defaults": {"allow_private": True}, "catalog": catalog or None}
served = feedkit.DownloadManager(folder, **options)
cache, copy = manager.feed_cache, folder + ".backup"
def import_all():
    for update in cache.updates("db"):
        list(update.diff())
        update.done()
slow_calls = [import_all, lambda: manager.probe("a"), lambda: cache.backup(copy)]
calls = [
    lambda: manager.status_download("a"),
    lambda: manager.get_feed("a").close(),
    lambda: manager.get_feed("a", force_download=True).close(),
    lambda: manager.submit("b", force_download=True).result(),
    lambda: manager.submit("a").add_done_callback(bool),
    lambda: manager.start_download("c", force_download=True, callback=bool),
    lambda: manager.cancel_download("c"),
    lambda: manager.forget("b"),
    lambda: manager.accept("a"),
    lambda: manager.pause("p"),
    lambda: manager.resume("p"),
    lambda: manager.rollback("p"),
    lambda: list(cache.diff("p")),
    lambda: manager.list_feeds(),
    lambda: manager.get_attempts("a"),
    lambda: served.get_feed("d").close(),
    *slow_calls,
]
manager.get_feed("a").close()
manager.get_feed("p", uri=url + "/earlier").close()
manager.get_feed("p").close()
served.get_feed("d").close()
markers_of_managers = os.listdir(folder + "/work")
interrupts = 0
while interrupts < 2000:
    call = random.choice(calls)
    try:
        try:
            signal.setitimer(signal.ITIMER_REAL, 10 ** random.uniform(-5.5, -1.7 if call in slow_calls else -2.7))
            with contextlib.suppress(feedkit.FeedError):
                call()
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    except BaseException as error:
        # The standard library's own locks may raise another error while the interrupt passes through them.
        while error and not isinstance(error, KeyboardInterrupt):
            error = error.__context__
        if not error:
            raise
        interrupts += 1

faulthandler.cancel_dump_traceback_later()  # a child that fails would wait for its thread at exit
if not (pid := os.fork()):
    signal.signal(signal.SIGALRM, lambda *_: faulthandler.dump_traceback() or os._exit(1))
    signal.alarm(30)
    manager.get_feed("e").close()
    manager.close()
    os._exit(0)
say(os.waitpid(pid, 0)[1], len(manager.get_feed("f").read()), len(served.get_feed("g").read()))
manager.rollback("p")
manager.resume("p")
import_all()
say(manager.probe("a")["ok"], len(list(cache.diff("p"))), cache.list_readers()[0]["behind"])
manager.close()
served.close()
cache.backup(copy)
# An interrupted `updates` may leave its empty marker until the process has ended.
left = [name for name in os.listdir(folder + "/work") if name in markers_of_managers or not name.endswith(".owner")]
say(cache.check(), feedkit.FeedCache(copy).check(), manager.list_running(), left)
"""


@pytest.fixture
def catalog(any_catalog):
    return any_catalog


def test_2000_interrupts_leave_the_manager_usable(server, folder, catalog):
    feed, settings = static(csv()), ok(json.dumps({"location": server.url}).encode())
    server.fallback = lambda exchange: (settings if exchange.target.startswith("/config") else feed)(exchange)
    server.script("/earlier", csv(2))
    with child(CODE, folder, server.url, catalog) as process:
        assert process.stdout.read().splitlines() == [f"0 {len(csv())} {len(csv())}", "True 1 0", "[] [] [] []"]
        assert process.wait() == 0


# Python may run the handler for Ctrl-C whenever a C function returns. This tries each such point in `threading`.
# Python 3.15 also reports the return that takes a lock in `Thread.start`. An error there blocks all new threads.
EACH_POINT = """
import faulthandler, itertools, threading
faulthandler.dump_traceback_later(100, exit=True)
sys.unraisablehook = lambda _: None
served = feedkit.DownloadManager(folder, config_server={"url": url + "/{feed_id}", "index": url, "ttl": 1e-9})
def interrupt(frame, event, function):
    blocks_all_threads = frame.f_code.co_name == "start" and getattr(function, "__name__", "") == "__enter__"
    is_in_a_lock = frame.f_code.co_filename == threading.__file__ and not blocks_all_threads
    if event == "c_return" and is_in_a_lock and next(points) == chosen:
        raise KeyboardInterrupt
for chosen in itertools.count():
    assert served.feed_ids() == ["a"]
    points = itertools.count()
    try:
        sys.setprofile(interrupt)
        served.feed_ids()
    except (KeyboardInterrupt, RuntimeError):  # a lock may raise the latter while the interrupt passes through it
        pass
    finally:
        sys.setprofile(None)
    if next(points) <= chosen:
        break
say(chosen > 5)
"""


def test_an_interrupt_inside_a_lock_does_not_hang_a_config_look_up(server, folder):
    server.fallback = ok(b'["a"]')
    with child(EACH_POINT, folder, server.url) as process:
        assert (process.stdout.read(), process.wait()) == ("True\n", 0)


# On Python 3.10, Ctrl-C can strike between an error and the first line of the `finally` block that it enters.
AFTER_AN_ERROR = """
import signal
manager.get_feed("a").close()
def trace(frame, event, argument):
    if event == "exception" and frame.f_code.co_name == "without_fork":
        return interrupt
    return trace
def interrupt(*_):
    raise KeyboardInterrupt
try:
    sys.settrace(trace)
    manager.get_feed("a", history=7)
except KeyboardInterrupt:
    say("interrupted")
signal.alarm(60)  # ends the process if the fork hangs
os.waitpid(os.fork() or os._exit(0), 0)
"""


def test_an_interrupt_while_an_error_leaves_the_catalog_does_not_hang_a_fork(server, folder):
    with child(AFTER_AN_ERROR, folder, server.script("/feed", csv())) as process:
        assert (process.stdout.read(), process.wait()) == ("interrupted\n", 0)
