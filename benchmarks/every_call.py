"""Times each feature through the library, the command line and the web app, on small and large inputs.

Each call runs in a new process. A command's time is that of its whole process; the others leave out starting Python,
imports and making the manager. $HISTORIES names real feeds, as for history.py. The smallest and the largest are taken.
A generated XML file of 74 MB is always added. $FLEET_SIZES is "50,50000" by default.
"""

import contextlib
import io
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import urlencode

import feedkit
from benchmarks.exports import write_export
from benchmarks.race import peak_mb, python, report, timed
from benchmarks.site import HEADER, product_rows

CONFIG = 'feed_cache = "cache"\nper_host = 32\n[defaults]\ncooldown = "1d"\n{defaults}\n[feeds]\n{feeds}\n'


def count(items):
    return sum(1 for _ in items)


def read_all(stream):
    with stream:
        return count(iter(lambda: stream.read(1 << 20), b""))


# Each feature, as a function of the manager, as a command, and as a request. KEY stands for one record's key.
FILE_CALLS = {
    "get, inside the cooldown": (lambda m, _: read_all(m.get_feed("a")), "get a", "GET /feeds/a/content"),
    "get, a packed version": (
        lambda m, _: read_all(m.get_feed("a", history=1)),
        "get a --history 1",
        "GET /feeds/a/content?history=1",
    ),
    "records": (lambda m, _: count(m.feed_cache.open("a").records()), None, None),
    "diff": (lambda m, _: count(m.feed_cache.diff("a")), "diff a", "GET /?feed=a&changes=v2"),
    "changes as CSV": (None, None, "GET /?feed=a&changes=v2&format=csv"),
    "one record's history": (
        lambda m, key: count(m.feed_cache.record_history("a", key)),
        "history a --record KEY",
        "GET /?feed=a&record=KEY",
    ),
    "probe": (lambda m, _: m.probe("a"), "probe a", "POST /feeds/a/probe"),
    "probe, with no key": (lambda m, _: m.probe("a", key=False), None, None),
    "history": (lambda m, _: m.get_feed_history("a"), "history a", "GET /?feed=a"),
    "rollback": (lambda m, _: m.rollback("a"), "rollback a", "POST /feeds/a/rollback"),
}
FLEET_CALLS = {
    "first sync": (None, "sync", None),
    "get, inside the cooldown": (
        lambda m, _: read_all(m.get_feed("shop-1")),
        "get shop-1",
        "GET /feeds/shop-1/content",
    ),
    "list": (lambda m, _: m.list_feeds(), "status", "GET /"),
    "list as JSON": (None, "status --json", "GET /feeds"),
    "list the failed": (None, "status --failed", "GET /?state=failed"),
    "metrics": (None, None, "GET /metrics"),
    "attempts": (lambda m, _: m.get_attempts("shop-0"), "attempts shop-0", "GET /feeds/shop-0/attempts"),
    "check the config": (lambda m, _: m.check_config(), "check --config", None),
    "check": (None, "check", None),
    "first backup": (None, "backup backup", None),
    "first updates": (lambda m, _: count(update.done() for update in m.feed_cache.updates("db")), None, None),
    "readers": (lambda m, _: m.feed_cache.list_readers(), "readers", None),
    "pause the failed": (None, "pause --failed", None),
}


def library_call(folder, calls, name, key):
    with feedkit.DownloadManager.from_config(folder / "feedkit.toml") as manager:
        return timed(lambda: (FILE_CALLS if calls == "file" else FLEET_CALLS)[name][0](manager, key))[0], peak_mb()


def web_call(folder, request):
    """A page is asked for again until its background work has ended."""
    from werkzeug.test import Client

    from feedkit.web import make_app

    method, address = request.split(" ", 1)
    with feedkit.DownloadManager.from_config(folder / "feedkit.toml") as manager:
        client, started = Client(make_app(manager, authorize=bool)), time.perf_counter()
        while True:
            with contextlib.closing(client.open(address, method=method)) as response:
                assert response.status_code == 200, (request, response.text)
                if not [chunk for chunk in response.iter_encoded() if b'class="working"' in chunk]:
                    return time.perf_counter() - started, peak_mb()
            time.sleep(0.05)


def process(folder, *arguments, exit_codes=(0,)):
    """Seconds and peak MB of a new Python. It reports its own peak, as the kernel's figure would include ours."""
    seconds, ended = timed(
        lambda: subprocess.run(
            [sys.executable, *arguments], cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
        )
    )
    assert ended.returncode in exit_codes, (arguments, ended.stderr[-500:])
    return seconds, int(ended.stderr.split()[-1]) / 1000 if ended.stderr else 0


COMMAND = """import sys, feedkit.cli
code = feedkit.cli.main()
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0], file=sys.stderr)
sys.exit(code)"""


def run_calls(title, folder, kind, key=""):
    print(f"\n{title:<44}{'library':>20}{'command':>20}{'web':>20}")
    took = {}
    for name, (function, command, request) in (FILE_CALLS if kind == "file" else FLEET_CALLS).items():
        words = [
            (json.dumps(key) if isinstance(key, tuple) else str(key)) if word == "KEY" else word
            for word in (command or "").split()
        ]
        took[name] = [
            function and python(library_call, kind, name, key)(folder),
            command and process(folder, "-c", COMMAND, *words, exit_codes=(0, int(command == "sync"))),
            request and python(web_call, request.replace("record=KEY", urlencode({"record": key}, doseq=True)))(folder),
        ]
        cells = (f"{one[0]:.3f} s {one[1]:4.0f} MB" if one else "" for one in took[name])
        print(f"  {name:<42}" + "".join(f"{cell:>20}" for cell in cells), flush=True)
    return took


def run_file(site, title, old, new):
    (folder := site.scratch / title).mkdir()
    url, served = f"{site.http}/bare/feed", site.www / "feed"
    with feedkit.DownloadManager(folder / "cache", defaults={"strict": False}) as manager:
        for version in old, new:
            shutil.copy(version, served)
            manager.get_feed("a", True, url).close()
        field = manager.probe("a", location=url)["key"]
        key = next(manager.feed_cache.diff("a", None, key=field))["key"]
    (folder / "feedkit.toml").write_text(CONFIG.format(defaults=f"key = {json.dumps(field)}", feeds=f'a = "{url}"'))
    process(folder, "-c", COMMAND, "get", "a")
    took = run_calls(f"{title}, {new.stat().st_size / 1e6:.2f} MB", folder, "file", key)
    report("probe", took["probe"][0][0], "a diff of that file", took["diff"][0][0])
    peer = min(process(folder, "-c", "import requests")[0] for _ in range(5))
    ours = min(process(folder, "-c", COMMAND, "get", "a")[0] for _ in range(5))
    report("feedkit get, inside the cooldown", ours, "python -c 'import requests'", peer)
    shutil.rmtree(folder)


def run_fleet(site, size):
    """Each feed has its own content, and every 50th is missing."""
    (folder := site.scratch / str(size)).mkdir()
    rows, feeds = HEADER + "".join(product_rows(5, size)), io.StringIO()
    for number in range(size):
        if number % 50:
            (site.www / f"{number}.csv").write_text(f"{rows}{number},a,b,1,c,d,e\n")
        print(f'shop-{number} = "{site.http}/{number}.csv"', file=feeds)
    (folder / "feedkit.toml").write_text(CONFIG.format(defaults="", feeds=feeds.getvalue()))
    run_calls(f"{size:,} feeds", folder, "fleet")


def last_two_versions(history):
    """That differ."""
    versions = sorted(history.glob("[0-9]*"), key=lambda path: int("".join(filter(str.isdecimal, path.name[:4]))))
    return next(one for one in versions[::-1] if one.read_bytes() != versions[-1].read_bytes()), versions[-1]


def run(site):
    if real := os.getenv("HISTORIES"):
        pairs = [last_two_versions(folder) for folder in Path(real).iterdir() if folder.is_dir()]
        pairs.sort(key=lambda pair: pair[1].stat().st_size)
        run_file(site, "the smallest real feed", *pairs[0])
        run_file(site, "the largest real feed", *pairs[-1])
    old, new = site.scratch / "old", site.scratch / "new"
    write_export(old, "XML", range(7, 160_007))
    write_export(new, "XML", range(107, 160_107), changed=range(0, 160_000, 97))
    run_file(site, "generated XML", old, new)
    for size in os.getenv("FLEET_SIZES", "50,50000").split(","):
        run_fleet(site, int(size))
