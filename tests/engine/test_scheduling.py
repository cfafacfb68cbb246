"""Workers, host slots and the order of the queue."""

import threading
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from feedkit.engine.scheduler import Scheduler
from tests.support import csv, read, until
from tests.support.http import Stall, status


def by_path(server):
    return lambda feed_id: f"{server.url}/{feed_id}"


def paths(server):
    return [request.target for request in server.requests]


@pytest.mark.parametrize("limits", [{"per_host": 3}, {"workers": 3, "per_host": 9}])
def test_only_so_many_run_and_the_rest_are_queued(server, new_manager, limits):
    server.fallback = stall = Stall(csv())
    manager = new_manager(by_path(server), **limits)
    for number in range(6):
        manager.start_download(number)
    until(lambda: len(server.requests) == 3)
    assert [manager.status_download(number)["queued"] for number in range(6)] == [False] * 3 + [True] * 3
    stall.release()
    manager.close()
    assert len(server.requests) == 6


def test_hundreds_of_submits_are_all_queued_while_no_worker_is_free_and_then_run_in_order(server, new_manager):
    server.fallback = stall = Stall(csv())
    manager = new_manager(by_path(server), workers=1)
    futures = [manager.submit(number) for number in range(600)]
    until(lambda: manager.status_download(599)["state"] == "in_progress")
    assert manager.cancel_download(599)
    stall.release()
    assert all(future.result()["changed"] for future in futures[:-1])
    assert paths(server) == [f"/{number}" for number in range(599)]


def test_a_slow_host_never_delays_another(server, new_manager):
    server.fallback = Stall(csv())
    manager = new_manager(by_path(server), workers=2, per_host=1)
    for number in range(5):
        manager.submit(number)
    elsewhere = server.script("/quick", csv()).replace("127.0.0.1", "localhost")
    assert manager.submit("quick", uri=elsewhere).result(30)["changed"]


def test_a_job_that_waits_for_its_retry_holds_no_worker(server, new_manager):
    server.script("/busy", status(503, {"Retry-After": "25"}))
    manager = new_manager(by_path(server), workers=1)
    manager.start_download("busy")
    assert read(manager, uri=server.script("/quick", csv()).replace("127.0.0.1", "localhost")) == csv()
    assert manager.status_download("busy")["queued"]
    assert manager.cancel_download("busy")


def test_a_short_retry_after_is_waited_out_by_all_feeds_of_the_host(server, new_manager):
    times = []
    server.fallback = lambda exchange: times.append(time.monotonic()) or exchange.answer(csv())
    server.script("/busy", status(429, {"Retry-After": "0.3"}), server.fallback)
    manager, started = new_manager(by_path(server), per_host=1), time.monotonic()
    assert all(future.result(30) for future in [manager.submit("busy"), manager.submit("other")])
    assert min(times) - started >= 0.3


@pytest.mark.parametrize("asker", ["new feed", "queued feed", "another manager"])
def test_get_feed_goes_to_the_front_of_the_queue(server, new_manager, cache, asker):
    server.script("/0", stall := Stall(csv()))
    server.fallback = lambda exchange: exchange.answer(csv())
    manager = new_manager(by_path(server), workers=1)
    for number in range(6):
        manager.start_download(number)
    wanted = "9" if asker == "new feed" else "4"
    caller = new_manager(by_path(server)) if asker == "another manager" else manager
    waiter = threading.Thread(target=read, args=(caller, wanted))
    waiter.start()
    until(lambda: getattr(manager._engines.get()._actor._downloads.get(wanted), "urgent", False))
    stall.release()
    waiter.join()
    manager.close()
    assert paths(server) == ["/0", f"/{wanted}", *(f"/{n}" for n in "12345" if n != wanted)]


HOSTS = st.sampled_from("abc")
STEPS = st.lists(
    st.tuples(st.sampled_from(["add", "add", "urgent", "later", "hurry", "remove"]), HOSTS, st.integers(0))
)


@given(STEPS, st.integers(1, 4), st.integers(1, 3))
def test_the_schedule_always_starts_the_best_item_that_may_run(steps, workers, per_host):
    schedule, waiting, running = Scheduler(workers, per_host), {}, {}
    for now, (step, host, pick) in enumerate(steps):
        known = [*waiting, *running]
        item = known[pick % len(known)] if known else None
        if step == "remove":
            schedule.remove(item)
            waiting.pop(item, None)
            running.pop(item, None)
        elif step == "hurry":
            if item in waiting and waiting[item][0][0]:
                schedule.add(item, waiting[item][1], urgent_since=now, not_before=waiting[item][2])
                waiting[item] = (0, now), *waiting[item][1:]
        else:
            waiting[now] = (step != "urgent", now), host, now + 3 * (step == "later")
            schedule.add(now, host, urgent_since=now if step == "urgent" else None, not_before=waiting[now][2])
        while True:
            busy = list(running.values())
            fit = [item for item, (_, host, start) in waiting.items() if start <= now and busy.count(host) < per_host]
            best = min(fit, key=waiting.get, default=None) if len(running) < workers else None
            assert schedule.start_next(now) == best
            if best is None:
                break
            running[best] = waiting.pop(best)[1]
