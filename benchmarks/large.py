"""One feed of 512 MB: new, unchanged, changed at its end, packed, and over TLS."""

import hashlib
import os
import shutil
import subprocess
import time

import feedkit
from benchmarks.race import python, race, report, shell, timed, warm_memory
from benchmarks.site import write_feed

SIZE, WARM = 512 * 10**6, 1000
CURL = "curl | tee | md5sum"


def written():
    with open("/proc/self/io") as counters:
        return next(int(line.split()[1]) for line in counters if line.startswith("wchar"))


def with_feedkit(folder, url, ca, stored=None):
    """The time until `get_feed` returns. checks.py also times the packing of a stored version, which follows."""

    def get(address):
        started = time.perf_counter()
        manager = feedkit.DownloadManager(folder, defaults={"verify": ca, "cooldown": 0})
        with manager, manager.get_feed("big", uri=address) as stream:
            return time.perf_counter() - started, stream.version["checksum"]

    if stored:
        get(stored)
        os.sync()
    warm_memory(folder, WARM)
    before = written()
    seconds, checksum = get(url)
    assert url != stored or written() - before < 10**6, "an unchanged feed was written"
    assert feedkit.FeedCache(folder).check() == []
    return seconds, checksum


def md5_alone(folder, path):
    digest, data = hashlib.md5(), path.read_bytes()
    return timed(lambda: digest.update(data) or digest.hexdigest())


def with_pooch(folder, url):
    import pooch

    pooch.get_logger().setLevel("ERROR")

    def get():
        zipped = url.endswith(".zip")
        found = pooch.retrieve(url, None, path=folder, processor=pooch.Unzip() if zipped else pooch.Decompress())
        return pooch.file_hash(found[0] if zipped else found, "md5")

    warm_memory(folder, WARM)
    return timed(get)


def run(site):
    feed = site.www / "feed.csv"
    md5 = write_feed(feed, SIZE)
    with open(shutil.copy(feed, site.www / "end.csv"), "r+b") as file:
        file.seek(-1, os.SEEK_END)
        file.write(b"!")
    end_md5 = md5_alone(None, site.www / "end.csv")[1]

    for base, label in (site.http, ""), (site.https, ", TLS"):
        url = f"{base}/bare/feed.csv"
        took = race(
            site.scratch,
            {
                "new": (python(with_feedkit, url, site.ca), md5),
                "curl": (shell(f"curl -sSf --cacert {site.ca} {url} | tee feed.csv | md5sum", WARM), md5),
                "same": (python(with_feedkit, url, site.ca, url), md5),
                "end": (python(with_feedkit, f"{base}/bare/end.csv", site.ca, url), end_md5),
                "md5": (python(md5_alone, feed), md5),
            },
        )
        plain = not label  # TLS has no targets
        report(f"new 512 MB feed{label}", took["new"], CURL, took["curl"], faster=plain and 1.5)
        report(f"unchanged, no validators{label}", took["same"], CURL, took["curl"], faster=plain and 8)
        if plain:
            report("new 512 MB feed", took["new"], "MD5 alone", took["md5"], at_most=1.25)
            report("differing only at the end", took["end"], "feedkit, new feed", took["new"], at_most=1.4)

    subprocess.run("gzip -k feed.csv & zip -q feed.zip feed.csv; wait", shell=True, check=True, cwd=site.www)
    for name, kind, peer, command in (
        ("feed.csv.gz", "gzip", "curl | gunzip | tee | md5sum", "curl -sSf {} | gunzip | tee feed.csv | md5sum"),
        ("feed.zip", "zip", "curl, unzip, md5sum", "curl -sSfO {} && unzip -q feed.zip && md5sum feed.csv"),
    ):
        url = f"{site.http}/{name}"
        contestants = {"feedkit": python(with_feedkit, url, True), peer: shell(command.format(url), WARM)}
        contestants["pooch"] = python(with_pooch, url)
        took = race(site.scratch, {who: (contestant, md5) for who, contestant in contestants.items()})
        ours, best = took.pop("feedkit"), min(took, key=took.get)
        for who, seconds in took.items():
            report(f"the feed as {kind}", ours, who, seconds, faster=who == best and 2.4)
