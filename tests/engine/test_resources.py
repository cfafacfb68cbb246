"""Memory, threads and descriptors, measured in a process of their own."""

import json
import lzma

import pytest

from tests.support import csv
from tests.support.children import child
from tests.support.http import raw, static, status
from tests.support.packing import zipped

pytestmark = pytest.mark.slow

PEAK = """
import resource
def peak_mb():
    try: return int(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1]) >> 10
    except OSError: return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 20
"""


def repeated(block, times):
    def step(exchange):
        exchange.head(200, {"Content-Length": len(block) * times})
        for _ in range(times):
            exchange.send(block)

    return step


def test_memory_does_not_depend_on_a_feeds_size(server, folder):
    block = csv(50_000)
    url = server.script("/feed", repeated(block, 400))
    with child(PEAK + "say(manager.get_feed('a').version['size'], peak_mb()); manager.forget('a')", folder, url) as one:
        size, peak = map(int, one.stdout.read().split())
    assert (size, peak < 100) == (len(block) * 400, True), peak


def test_memory_is_bounded_with_all_workers_on_large_feeds(server, folder):
    code = """
manager = feedkit.DownloadManager(folder, lambda feed_id: url, per_host=32)
say(len([future.result() for future in [manager.submit(number) for number in range(32)]]), peak_mb())
"""
    with child(PEAK + code, folder, server.script("/feed", repeated(csv(50_000), 20))) as process:
        count, peak = map(int, process.stdout.read().split())
    assert (count, peak < 300) == (32, True), peak


def xz_with_a_large_dictionary():
    """It fills 12 MiB of its dictionary, and then `max_size` ends it."""
    filters = [{"id": lzma.FILTER_LZMA2, "preset": 0, "dict_size": 64 << 20}]
    return lzma.compress(csv(100) * 16_000, filters=filters)


def zip_with_many_entries():
    return zipped({f"{number:x}": b"" for number in range(20_000)}, method=0)


@pytest.mark.parametrize(
    ("make", "error"), [(xz_with_a_large_dictionary, "FeedTooLarge"), (zip_with_many_entries, "MultipleFilesInZip")]
)
def test_memory_is_bounded_with_many_workers_on_archives_that_need_much(server, folder, make, error):
    code = """
manager = feedkit.DownloadManager(folder, lambda feed_id: url, defaults={"max_size": "12MiB"}, per_host=32)
before = peak_mb()
futures = [manager.submit(number) for number in range(12)]
say(*{type(future.exception()).__name__ for future in futures}, peak_mb() - before)
"""
    with child(PEAK + code, folder, server.script("/feed", make())) as process:
        *errors, growth = process.stdout.read().split()
    assert (errors, int(growth) < 100) == ([error], True), growth


def test_nothing_leaks_over_ten_thousand_downloads(server, folder):
    steps = [static(csv(1)), static(csv(1)), static(csv(2), '"two"'), status(404), raw(b""), b"<html>"]
    server.script("/feed", *(steps * 2500))
    code = """
import gc, json, threading
manager = feedkit.DownloadManager(folder, lambda feed_id: url, defaults={"cooldown": 0, "retries": 0}, per_host=8)
def rounds(count):
    for _ in range(count):
        futures = [manager.submit(number) for number in range(100)]
        manager.cancel_download(50)
        for future in futures: future.exception()
    gc.collect()
    return threading.active_count(), len(os.listdir("/dev/fd")), sys.getallocatedblocks()
say(json.dumps([rounds(10), rounds(100)]))
"""
    with child(code, folder, server.url + "/feed") as process:
        before, after = json.loads(process.stdout.read())
    threads, descriptors, blocks = (late - early for early, late in zip(before, after, strict=True))
    assert (threads <= 8, descriptors <= 10, blocks < 5000) == (True, True, True), (before, after)


FIRST_DOWNLOAD = """
import resource
limits = resource.getrlimit(resource.RLIMIT_NOFILE)
resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
for call in lambda: manager.submit("a"), lambda: manager.feed_cache.diff("a"):
    try:
        call()
    except feedkit.CacheError as error:
        say(error.transient)
resource.setrlimit(resource.RLIMIT_NOFILE, limits)
say(manager.get_feed("a").read())
"""


def test_a_module_that_is_first_needed_while_no_descriptor_is_left_is_loaded_later(server, folder):
    with child(FIRST_DOWNLOAD, folder, server.script("/feed", b"a,b")) as process:
        assert process.stdout.read().split() == ["True", "True", "b'a,b'"]
