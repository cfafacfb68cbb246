"""A changed feed after a stored one, with the content checks: a table, XML and JSON, large and small."""

import hashlib
import os
import time

import feedkit
from benchmarks.exports import KEYS, write_export
from benchmarks.race import peak_mb, python, race, report, shell, warm_memory

WARM = 1000
CURL = "curl | tee | md5sum"
MOST_MB = 100
SMALL_BYTES, SMALL_FEEDS, MOST_MS = 20_000, 300, 5

# Each format's size in MB, the peer's parser, and how many times as fast as the peer feedkit is to be.
CASES = {"table": (512, "", 1.5), "XML": (256, "xmllint --stream --noout", 1.5), "compact JSON": (256, "jq empty", 3)}


def write_versions(folder, format, size):
    """Two exports of about this size. In the new one, 0.8% of the prices differ, and 0.1% of the products."""
    write_export(folder / "old", format, range(1000))
    count = size * 1000 // (folder / "old").stat().st_size
    write_export(folder / "old", format, range(count))
    numbers = [number for number in range(count + count // 1000) if number % 1000 != 999]
    write_export(folder / "new", format, numbers, changed=range(0, count, 125))
    return [md5_of(folder / name) for name in ("old", "new")]


def md5_of(path):
    digest = hashlib.md5()
    with open(path, "rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def after_stored(folder, stored, url, settings, with_packing=False):
    """The time until `get_feed` returns. With packing, until `close` has packed the stored version."""

    def get(address):
        started = time.perf_counter()
        manager = feedkit.DownloadManager(folder, {"big": {"location": address, "cooldown": 0, **settings}})
        with manager.get_feed("big") as stream:
            if with_packing:
                manager.close()
            seconds = time.perf_counter() - started
        manager.close(cancel=True)
        return seconds, stream.version["checksum"]

    get(stored)
    os.sync()
    warm_memory(folder, WARM)
    return get(url)


def memory_after_stored(folder, stored, url, settings):
    checksum = after_stored(folder, stored, url, settings, with_packing=True)[1]
    return peak_mb(), checksum


def cpu_of_small_feeds(folder, old, new):
    """The CPU seconds for each changed feed of a sweep."""
    with feedkit.DownloadManager(folder, defaults={"cooldown": 0}) as manager:
        for url in old, new:
            started = time.process_time()
            results = [one.result() for one in [manager.submit(number, uri=url) for number in range(SMALL_FEEDS)]]
    return (time.process_time() - started) / SMALL_FEEDS, {result["checksum"] for result in results}


def run(site):
    old, new = (f"{site.http}/bare/{name}" for name in ("old", "new"))
    for format, (megabytes, parser, faster) in CASES.items():
        old_md5, md5 = write_versions(site.www, format, megabytes * 10**6)
        work, with_key = f"changed {megabytes} MB, {format}", {"key": KEYS[format]}
        command = f"curl -sSf {new} | tee feed | md5sum" + (f" && {parser} feed" if parser else "")
        took = race(
            site.scratch,
            {
                "changed": (python(after_stored, old, new, {}), md5),
                "and packed": (python(after_stored, old, new, {}, True), md5),
                "with a key": (python(after_stored, old, new, with_key), md5),
                "peer": (shell(command, WARM), md5),
                "same": (python(after_stored, old, old, {}), old_md5),
                "same, unchecked": (python(after_stored, old, old, {"strict": False}), old_md5),
            },
        )
        peer = f"{CURL}, {parser.split()[0]}" if parser else CURL
        report(work, took["changed"], peer, took["peer"], faster=faster)
        report(f"{work}, and packing", took["and packed"], peer, took["peer"])
        report(f"{work}, with a key", took["with a key"], peer, took["peer"])
        report(f"un{work}", took["same"], "feedkit, strict = false", took["same, unchecked"], at_most=1.1)
        peaks = {name: (python(memory_after_stored, old, new, one), md5) for name, one in (("no", {}), ("a", with_key))}
        for name, peak in race(site.scratch, peaks, rounds=1).items():
            met = "met" if peak < MOST_MB else "MISSED"
            print(f"{f'{work}, {name} key':<44} {peak:8.0f} MB at its peak; target {MOST_MB}: {met}")

        md5 = write_versions(site.www, format, SMALL_BYTES)[1]
        ms = 1000 * race(site.scratch, {"small": (python(cpu_of_small_feeds, old, new), {md5})})["small"]
        met = "met" if ms <= MOST_MS else "MISSED"
        print(f"{f'changed 20 KB, {format}':<44} {ms:8.2f} ms of CPU; target {MOST_MS}: {met}", flush=True)
