"""No feed, host or manager holds up the others."""

import signal
import threading
import time

import pytest

import feedkit
from feedkit.engine import hung_hosts
from tests.support import csv, read, until
from tests.support.catalog import write_lock
from tests.support.children import child
from tests.support.http import Stall, static, status

TIMEOUT = 1.5  # long enough that a busy machine does not make a dripping download time out


@pytest.fixture
def catalog(any_catalog):
    return any_catalog


def drip(exchange):
    """Never silent for long, and never done."""
    exchange.head(200, {"Content-Length": 10**9})
    while True:
        exchange.send(b"1,2\n")
        time.sleep(0.02)


def has_dripped_past_timeout(manager, feed_id):
    return manager.status_download(feed_id)["bytes"] > 1.3 * TIMEOUT * 200  # `drip` sends at most 200 bytes a second


def elsewhere(url):
    """The same server under another host name."""
    return url.replace("127.0.0.1", "localhost")


def targets(server):
    return [request.target for request in server.requests]


@pytest.mark.parametrize("same_manager", [True, False])
def test_a_blocking_call_gets_an_extra_worker_and_a_submit_does_not(server, new_manager, same_manager):
    server.fallback = drip
    feeds = {number: f"{server.url}/{number}" for number in range(4)}
    feeds |= {name: elsewhere(server.script(f"/{name}", csv())) for name in ("patient", "urgent")}
    manager = new_manager(feeds, workers=4)
    for feed_id in feeds:
        manager.start_download(feed_id)
    assert read(manager if same_manager else new_manager(feeds), "urgent") == csv()
    assert manager.status_download("patient")["queued"]


def test_a_dripping_download_gives_way_once_and_only_while_others_wait(server, new_manager):
    feeds = {"slow": server.script("/slow", drip), "healthy": elsewhere(server.script("/healthy", csv()))}
    manager = new_manager(feeds, workers=1, defaults={"timeout": TIMEOUT, "cooldown": 0})
    manager.start_download("slow")
    until(lambda: has_dripped_past_timeout(manager, "slow"))
    assert targets(server) == ["/slow"]
    assert manager.submit("healthy").result(30)["changed"]
    until(lambda: len(server.requests) == 3)
    manager.start_download("healthy")
    until(lambda: has_dripped_past_timeout(manager, "slow"))
    assert targets(server) == ["/slow", "/healthy", "/slow"]


def test_only_as_many_give_way_as_are_needed_and_they_all_run_again(server, new_manager):
    server.fallback = drip
    feeds = {number: f"{server.url}/{number}" for number in range(6)}
    feeds["healthy"] = elsewhere(server.script("/healthy", csv()))
    manager = new_manager(feeds, workers=6, per_host=6, defaults={"timeout": TIMEOUT, "validate": bool})
    for number in range(6):
        manager.start_download(number)
    until(lambda: all(has_dripped_past_timeout(manager, number) for number in range(6)))
    assert manager.submit("healthy").result(30)["changed"]
    until(lambda: len(server.requests) >= 8)
    until(lambda: all(has_dripped_past_timeout(manager, number) for number in range(6)))
    assert len(server.requests) == 6 + 1 + 1


def test_slow_checks_and_a_fast_transfer_do_not_give_way(server, new_manager):
    def steady(exchange):
        exchange.head(200, {"Content-Length": len(body := csv(2000))})
        for start in range(0, len(body), piece := len(body) // 100):
            exchange.send(body[start : start + piece])
            time.sleep(1.3 * TIMEOUT / 100)

    feeds = {"a": {"location": server.script("/a", steady), "validate": lambda _: time.sleep(1.3 * TIMEOUT)}}
    manager = new_manager(feeds | {"b": server.script("/b", csv())}, workers=1, defaults={"timeout": TIMEOUT})
    assert all(future.result(30) for future in [manager.submit("a"), manager.submit("b")])
    assert targets(server) == ["/a", "/b"]


def test_a_hung_host_costs_a_few_dozen_timeouts_and_gets_another_chance(server, new_manager, monkeypatch):
    server.fallback, settings = Stall(csv()), {"timeout": 0.1}
    manager = new_manager(lambda feed_id: {"location": f"{server.url}/{feed_id}", **settings}, per_host=8)
    errors = [future.exception(30) for future in [manager.submit(number) for number in range(500)]]
    assert 24 <= len(server.requests) <= 48
    assert {(type(error), error.transient) for error in errors} == {(feedkit.SourceUnavailable, True)}
    assert "let 24 feeds in a row time out" in str(errors[-1]) + str(manager.submit("new").exception(30))

    server.fallback, settings["timeout"] = static(csv()), 30
    assert "in a row" in str(manager.submit("newer").exception(30))
    monkeypatch.setattr(hung_hosts, "REST_SECONDS", 0)
    assert read(manager, "later") == csv()


def test_a_host_with_some_hung_exports_gets_the_others_fetched(server, new_manager):
    server.fallback = static(csv())
    for number in range(12):
        server.script(f"/{number}", Stall(csv()))
    feeds = {number: {"location": f"{server.url}/{number}", "timeout": 30} for number in range(40)}
    for number in range(12):
        feeds[number]["timeout"] = 0.2
    manager = new_manager(feeds, per_host=8)
    futures = [manager.submit(number) for number in range(40)]
    assert [future.exception(30) is None for future in futures] == [False] * 12 + [True] * 28


class Counting:
    """Answers slowly, and notes the most requests that it had at once."""

    def __init__(self):
        self._lock, self._now, self.most = threading.Lock(), 0, 0

    def __call__(self, exchange):
        with self._lock:
            self._now += 1
            self.most = max(self.most, self._now)
        time.sleep(0.03)
        with self._lock:
            self._now -= 1
        exchange.answer(csv())


@pytest.mark.parametrize("per_host", [1, 3])
def test_per_host_holds_across_processes(server, folder, catalog, new_manager, per_host):
    server.fallback = counting = Counting()
    code = f"""
manager = feedkit.DownloadManager(folder, lambda _: url, catalog=catalog or None, per_host={per_host})
say(); input()
say(all(future.result() for future in [manager.submit(f"{{os.getpid()}}-{{n}}") for n in range(8)]))
"""
    with child(code, folder, server.url, catalog) as one, child(code, folder, server.url, catalog) as two:
        for process in one, two:
            process.stdout.readline()
        for process in one, two:
            print(file=process.stdin, flush=True)
        manager = new_manager(lambda feed_id: server.url, per_host=per_host)
        assert all(future.result(60) for future in [manager.submit(number) for number in range(8)])
        assert one.stdout.read() == two.stdout.read() == "True\n"
    manager.close()
    assert (counting.most, len(server.requests), list((folder / "hosts").iterdir())) == (per_host, 24, [])


def test_a_long_sweep_lets_another_manager_have_its_turn_at_the_host(server, new_manager):
    server.fallback = Counting()
    sweeper, other = (new_manager(lambda feed_id: server.url, per_host=1) for _ in range(2))
    futures = [sweeper.submit(number) for number in range(1000)]
    futures[0].result(30)
    assert read(other) == csv()
    assert not futures[-1].done()
    done = len(server.requests)
    until(lambda: len(server.requests) > done + 2)


def test_a_sweep_that_waits_for_more_slots_gives_its_own_to_another_manager_in_turn(server, new_manager):
    server.fallback = Counting()
    sweeper, other = (new_manager(lambda feed_id: f"{server.url}/{feed_id}", per_host=2) for _ in range(2))
    server.script("/long", stall := Stall(csv()))
    other.start_download("long")
    stall.wait()
    futures = [sweeper.submit(number) for number in range(1000)]
    futures[0].result(30)
    assert other.submit("short").result(60)["changed"]
    assert not futures[-1].done()


def test_a_busy_catalog_keeps_a_sweep_in_order(server, new_manager, cache):
    server.fallback = static(csv())
    manager = new_manager(lambda feed_id: f"{server.url}/{feed_id}", workers=1)
    read(manager, "first")
    with write_lock(cache):
        for number in range(1000):
            manager.submit(number)
        time.sleep(1)  # the manager tries several commits meanwhile
    until(lambda: len(server.requests) > 300, 120)
    assert targets(server)[1:301] == [f"/{number}" for number in range(300)]


def test_a_manager_that_no_longer_waits_for_a_host_withdraws_its_ticket(server, folder, new_manager, monkeypatch):
    monkeypatch.setattr("feedkit.cache.db.base.LONGEST_SILENCE", 3600)  # so that nothing else wakes an idle manager
    server.fallback = stall = Stall(csv())
    holder, other = (new_manager(lambda feed_id: server.url, per_host=1) for _ in range(2))
    holder.start_download("a")
    stall.wait()
    other.start_download("b")
    until(lambda: list(folder.glob("hosts/*.ticket.*")))
    other.cancel_download("b")
    until(lambda: not list(folder.glob("hosts/*.ticket.*")))


def test_a_slot_dies_with_its_process(server, folder, catalog, new_manager):
    server.script("/feed", stall := Stall(csv()), csv())
    code = "manager = feedkit.DownloadManager(folder, catalog=catalog or None, per_host=1)\n"
    code += "manager.get_feed('a', uri=url)"
    with child(code, folder, server.url + "/feed", catalog) as holder:
        stall.wait()
        waiting = new_manager(per_host=1).submit("b", uri=server.url + "/feed")
        until(lambda: list(folder.glob("hosts/*.ticket.*")))
        assert len(server.requests) == 1
        holder.send_signal(signal.SIGKILL)
        assert waiting.result(30)["changed"]


def test_a_validate_that_hangs_leaves_one_thread_and_one_file(server, new_manager, folder):
    entered, release = [], threading.Event()
    feed = {"location": server.script("/feed", csv()), "validate": lambda stream: entered.append(1) or release.wait(60)}
    manager = new_manager({"acme": feed}, defaults={"cooldown": 0})
    feed["deadline"] = 2  # time enough to reach `validate`
    messages = [str(manager.submit("acme").exception(30))]
    feed["deadline"] = 0.2
    messages += [str(manager.submit("acme").exception(30)) for _ in range(2)]
    assert ["`validate` has not returned" in message for message in messages] == [False, True, True]
    assert (entered, len([path for path in folder.glob("work/*") if path.suffix != ".owner"])) == ([1], 1)
    release.set()
    del feed["deadline"]
    assert manager.submit("acme").result(30)["version"] == "v1"


def test_a_clock_that_is_set_back_does_not_stretch_a_retry_after(acme, server, clock):
    manager = acme(status(429, {"Retry-After": "60"}), csv())
    assert manager.submit("acme").exception(30)
    clock(-86400)
    assert 50 < manager.submit("acme").exception(30).retry_after <= 60
    assert len(server.requests) == 1
    clock(61)
    assert read(manager) == csv()
