"""Packed versions: their size beside git's, and the time and memory to pack, open and search them.

$HISTORIES names a folder with one folder for each real feed, in which the versions' names begin with their number.
Without it, that comparison uses a generated table. $HISTORY_CASES picks some of CASES, such as "size,record".
"""

import hashlib
import os
import random
import shutil
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import feedkit
from benchmarks.exports import KEYS, write_export
from benchmarks.race import peak_mb, python, race, report, timed, warm_memory

UNCHECKED = {"cooldown": 0, "strict": False, "allow_empty": True, "max_size": 10**11}


def show(work, value, unit, limit, *, at_least=False):
    met = value >= limit if at_least else value <= limit
    print(f"{work:<58} {value:8.3f} {unit}; target {limit}: {'met' if met else 'MISSED'}", flush=True)


def publish(cache, source, versions, **settings):
    """`versions` changes the source's file before each of its steps."""
    with feedkit.DownloadManager(cache, {"shop": source.as_uri()}, defaults=UNCHECKED | settings) as manager:
        for _ in versions:
            manager.get_feed("shop", force_download=True).close()


def export_of(path, format, megabytes):
    write_export(path, format, range(1000))
    count = int(megabytes * 10**9 / path.stat().st_size)
    write_export(path, format, range(count))
    return count


def new_prices(path, times, also=b""):
    """Each time, 1% of the prices in the file change, and that of the product with this id."""
    data, pick = bytearray(path.read_bytes()), random.Random(0)
    count = data.count(b" EUR")
    for turn in range(times):
        places = [pick.randrange(len(data) - 10_000) for _ in range(count // 100)]
        for place in places + ([data.index(also)] if also else []):
            end = data.index(b" EUR", place)
            data[end - 2 : end] = b"%02d" % ((turn + place) % 100)
        path.write_bytes(data)
        yield


def size_of_git_pack(folder, versions):
    """The older versions as the commits of one file. Packing them anew gives what `git gc` does."""
    commit = (
        b"commit refs/heads/main\ncommitter a <a@example.org> %d +0000\ndata 1\nx\nM 644 inline feed\ndata %d\n%b\n"
    )
    stream = b"".join(commit % (10**9 + number, len(data), data) for number, data in enumerate(versions))
    command = "git init -q && git fast-import --quiet --depth=0 && git repack -adfq"
    subprocess.run(command, shell=True, cwd=folder, input=stream, check=True)
    return sum(file.stat().st_size for file in folder.rglob("*.pack"))


def size(scratch):
    source, histories, ratios = scratch / "export", {}, []
    if real := os.getenv("HISTORIES"):
        for folder in sorted(filter(Path.is_dir, Path(real).iterdir())):
            histories[folder.name] = [file.read_bytes() for file in sorted(folder.glob("[0-9]*"))]
    else:
        export_of(source, "table", 0.5)
        histories["generated"] = [source.read_bytes() for _ in new_prices(source, 150)]
    for name, versions in histories.items():
        (git := scratch / name).mkdir()
        publish(cache := git / "cache", source, map(source.write_bytes, versions), history=1000)
        packed = sum(file.stat().st_size for file in cache.glob("objects/*.zst"))
        ratios.append(packed / size_of_git_pack(git, versions[:-1]))
        share = sum(map(len, versions[:-1])) / packed
        print(f"{name:<44} {packed:10,} bytes, 1/{share:.0f} of the plain ones, {ratios[-1]:.2f} of git's pack")
    show("older versions beside git's pack, geometric mean", statistics.geometric_mean(ratios), "", 0.5)


def third_version(folder, source, history):
    """Its publish in seconds, and the CPU seconds from then until `close` has packed the two before it."""
    versions = new_prices(Path(shutil.copy(source, folder)), 3)
    publish(folder / "cache", folder / source.name, (next(versions) for _ in range(2)), history=history)
    next(versions)
    os.sync()
    warm_memory(folder, 500)
    feeds = {"shop": (folder / source.name).as_uri()}
    with feedkit.DownloadManager(folder / "cache", feeds, defaults={"cooldown": 0, "history": history}) as manager:
        seconds, _ = timed(lambda: manager.get_feed("shop").close())
        started = time.process_time()
    return seconds, time.process_time() - started


def pack(scratch):
    export_of(source := scratch / "export", "table", 100)

    def contestant(history, index):
        return lambda folder: (python(third_version, source, history)(folder)[index], None), None

    took = race(scratch, {"publish": contestant(5, 0), "alone": contestant(1, 0), "packing": contestant(5, 1)})
    show("packing a changed 100 MB table", took["packing"], "s of CPU", 1)
    report("its publish", took["publish"], "feedkit, with nothing to pack", took["alone"], at_most=1.1)


def seconds_to_open(folder, cache_folder, history, times=1):
    """Until its last byte is read."""
    warm_memory(folder, 500)
    with feedkit.FeedCache(cache_folder) as cache:
        cache.open("shop").close()

        def read():
            with cache.open("shop", history) as stream:
                while stream.read(1 << 20):
                    pass

        return statistics.median(timed(read)[0] for _ in range(times)), None


def opening(scratch):
    """A chain's length is bounded, so the slowest version of 720 is among the first 30 of a large feed."""
    source = scratch / "export"
    for megabytes, count in (0.5, 720), (10, 120), (100, 22):
        export_of(source, "table", megabytes)
        publish(cache := scratch / f"cache{count}", source, new_prices(source, count), history=count)
        ages = {"before": 1, "oldest": count - 1}
        took = race(scratch, {name: (python(seconds_to_open, cache, age), None) for name, age in ages.items()})
        if megabytes == 100:
            show("opening the version before the newest", megabytes / took["before"], "MB/s", 500, at_least=True)
        show(f"opening the oldest of {count} versions of {megabytes} MB", took["oldest"], "s", 3)
        shutil.rmtree(cache)


def changes_of_record(folder, cache_folder, key):
    with feedkit.FeedCache(cache_folder) as cache:
        return timed(lambda: len(list(cache.record_history("shop", key))))


def record(scratch):
    """The record stands in the middle of the file, and changes in each version."""
    source = scratch / "export"
    for format in "table", "XML", "compact JSON":
        key = f"P{export_of(source, format, 10) // 2}"
        publish(cache := scratch / format, source, new_prices(source, 100, key.encode()), key=KEYS[format])
        took = statistics.median(
            seconds
            for seconds, count in (python(changes_of_record, cache, key)(scratch) for _ in range(3))
            if count > 90
        )
        show(f"record_history over 100 versions of 10 MB, {format}", took, "s", 3)


def peak_of_opening(folder, cache_folder, count):
    def is_right(feed_id):
        digest = hashlib.md5()
        with cache.open(feed_id, 2) as stream:
            while block := stream.read(1 << 18):
                digest.update(block)
        return digest.hexdigest() == stream.version["checksum"]

    with feedkit.FeedCache(cache_folder) as cache, ThreadPoolExecutor(count) as pool:
        assert all(pool.map(is_right, range(count)))
    return peak_mb()


def peak_of_publishing(folder, cache_folder, source, count):
    """Each feed's file is the source with a line of its own at the end."""
    for version in range(3):
        with feedkit.DownloadManager(cache_folder, defaults=UNCHECKED) as manager:
            for feed_id in range(count):
                with open(source, "ab") as file:
                    file.write(b"%d,%d\n" % (version, feed_id))
                manager.get_feed(feed_id, uri=source.as_uri()).close()
    return peak_mb()


def memory(scratch):
    export_of(part := scratch / "part", "table", 50)
    for count, megabytes, limit in (1, 5000, 200), (32, 50, 500):
        with open(source := scratch / "export", "wb") as file:
            file.writelines(part.read_bytes() for _ in range(megabytes // 50))
        cache, work = scratch / f"memory{count}", f"{count} x {megabytes} MB"
        show(f"publishing and packing {work}", python(peak_of_publishing, cache, source, count)(scratch), "MB", limit)
        source.unlink()
        show(f"opening a patch of {work} at once", python(peak_of_opening, cache, count)(scratch), "MB", limit)
        shutil.rmtree(cache)


def many(scratch):
    source, caches = scratch / "export", {10: scratch / "few", 10_000: scratch / "many"}
    for count, cache in caches.items():
        versions = (source.write_text(f"id,price\n1,{number}\n") for number in range(count))
        publish(cache, source, versions, history=count)
    for name, history in ("the newest", 0), ("the one before", 1), ("the tenth", 9):
        took = race(
            scratch, {count: (python(seconds_to_open, cache, history, 200), None) for count, cache in caches.items()}
        )
        report(f"opening {name} among 10,000", took[10_000], "among 10", took[10], at_most=1)


CASES = {case.__name__: case for case in (size, pack, opening, record, memory, many)}


def run(site):
    for name in os.getenv("HISTORY_CASES", ",".join(CASES)).split(","):
        CASES[name](site.scratch)
