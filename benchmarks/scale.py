"""Time and memory as feeds grow in number and size, and how soon a call is served or stopped."""

import multiprocessing
import time

import feedkit
from benchmarks.race import peak_mb, python, race, report, timed, warm_memory
from benchmarks.site import write_feed
from tests.support.http import Server, Stall


def sweep(folder, url, count, per_host, megabytes, peak_file):
    def run():
        with feedkit.DownloadManager(folder, dict.fromkeys(range(count), url), per_host=per_host) as manager:
            return {future.result()["checksum"] for future in [manager.submit(number) for number in range(count)]}

    warm_memory(folder, megabytes)
    result = timed(run)
    peak_file.write_text(str(peak_mb()))
    return result


def behind_a_queue(folder, url):
    manager = feedkit.DownloadManager(folder, lambda feed_id: url)
    for number in range(20_000):
        manager.submit(number)
    served, _ = timed(lambda: manager.get_feed("urgent").close())
    while manager.status_download(19_999)["state"] == "never_fetched":
        time.sleep(0.05)
    return served, timed(lambda: manager.close(cancel=True))[0]


def download(folder, url):
    with feedkit.DownloadManager(folder) as manager:
        manager.start_download("stalled", uri=url)


def cancel_times(folder, elsewhere):
    """From the call until the server sees its connection close."""
    with Server() as server, feedkit.DownloadManager(folder) as manager:
        for _ in range(20):
            url = server.script("/feed", stall := Stall(b"a,b", after=1))
            if elsewhere:
                multiprocessing.get_context("spawn").Process(target=download, args=(folder, url)).start()
            else:
                manager.start_download("stalled", uri=url)
            stall.wait()
            yield timed(lambda stall=stall: manager.cancel_download("stalled") and stall.dropped.wait())[0]


def limit(work, value, unit, most):
    print(f"{work:<44} {value:8.3f} {unit:<2}| target under {most}: {'met' if value < most else 'MISSED'}", flush=True)


def run(site):
    sizes = {"tiny": 2000, "tenth": 500 * 10**6, "whole": 5 * 10**9, "mid": 100 * 10**6}
    sums = {name: write_feed(site.www / name, size) for name, size in sizes.items()}

    def contestant(name, count, per_host=4):
        peak_file = site.scratch / f"{name}-{count}"
        return python(sweep, f"{site.http}/{name}", count, per_host, count * sizes[name] // 10**6, peak_file), {
            sums[name]
        }

    for work, large, small, most in (
        ("20,000 feeds", ("tiny", 20_000), ("tiny", 2000), 200),
        ("a 5 GB feed", ("whole", 1), ("tenth", 1), 100),
    ):
        took = race(site.scratch, {large: contestant(*large), small: contestant(*small)}, rounds=3)
        report(work, took[large], "ten times a tenth", 10 * took[small], at_most=1.2)
        limit(f"{work}: peak memory", float((site.scratch / "{}-{}".format(*large)).read_text()), "MB", most)
    race(site.scratch, {"all": contestant("mid", 32, 32)}, rounds=1)
    print(f"{'32 feeds of 100 MB at once: peak memory':<44} {float((site.scratch / 'mid-32').read_text()):8.3f} MB")

    served, closed = python(behind_a_queue, f"{site.http}/after-0.05/tiny")(site.scratch / "queue")
    limit("get_feed behind 20,000 queued feeds", served, "s", 1)
    limit("close(cancel=True) with those queued", closed, "s", 1)
    for elsewhere, work, most in (False, "cancel", 0.1), (True, "cancel from another process", 0.5):
        times = list(cancel_times(site.scratch / work, elsewhere))
        limit(f"{work}, worst of 20", max(times), "s", most)
