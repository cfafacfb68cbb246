"""The recipes, the first steps and the README's commands run, in a temporary folder and against loopback."""

import configparser
import json
import os
import pty
import re
import shlex
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from werkzeug.test import Client

from feedkit import DownloadManager, FeedCache
from feedkit.web import make_app
from tests.support import ROOT
from tests.support.daemons import program
from tests.support.http import status
from tests.support.packing import zipped

pytestmark = pytest.mark.slow
GOOD, BAD = b"sku,price\nA-1,24.90\nA-2,5.00\n", b"sku,price\nA-1,0\nA-2,5.00\n"
BIN = Path(sys.executable).parent


@pytest.fixture
def blocks(server, tmp_path, monkeypatch):
    """Gives the code blocks of one language under one heading. The page's config is in place."""
    page = (ROOT / "docs/recipes.md").read_text().replace("/opt/feedkit/bin", str(BIN))
    page = re.sub(r"https://\w+\.example", server.url, page)
    page = re.sub(r"/etc/feedkit|/var/lib|/backups", str(tmp_path), page)

    def blocks(heading, language):
        section = page.partition(f"# {heading}\n")[2].partition("\n## ")[0]
        found = re.findall(rf"^```{language}\n(.*?)^```", section, re.S | re.M)
        assert found
        return found

    (tmp_path / "feedkit.toml").write_text(*blocks("Recipes", "toml"))
    server.script("/products.csv", GOOD, BAD)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{BIN}:{os.environ['PATH']}")
    monkeypatch.setenv("FEEDKIT_CONFIG", str(tmp_path / "feedkit.toml"))
    return blocks


def run_crontab(line):
    """Returns what cron would mail."""
    command = line.split(maxsplit=5)[5].replace(r"\%", "%")
    env = {"PATH": "/usr/bin:/bin", "PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, shell=True, env=env, capture_output=True, text=True)
    return done.stdout + done.stderr


def run_console(session):
    """Each line below a command must be in its output. `...` stands for any text."""
    for command, *expected in (step.splitlines() for step in session.split("$ ")[1:]):
        output = subprocess.getoutput(command)
        for line in expected:
            assert re.search("^" + re.escape(line).replace(r"\.\.\.", ".*") + "$", output, re.M), (command, output)


def catalogue(changed=False, broken=False):
    rows = {f"A-{n}": (f"Item {n}", f"{5 + n % 90}.90") for n in range(1, 1201)} | {"A-17": ("Kettle", "24.90")}
    if changed:
        rows |= {"A-17": ("Kettle", "19.90"), "A-1201": ("Toaster", "34.50")}
        del rows["A-90"]
    lines = (f"{sku},{name},{'0.00' if broken else price}\n" for sku, (name, price) in rows.items())
    return f"sku,name,price\n{''.join(lines)}".encode()


def test_the_readme_shows_what_the_commands_print(blocks, server):
    server.script("/products.csv", catalogue(), catalogue(changed=True), catalogue(changed=True, broken=True))
    Path("feedkit.toml").write_text(Path("feedkit.toml").read_text().replace('schedule = "@hourly"', "cooldown = 0"))
    for _ in range(2):
        subprocess.check_call(["feedkit", "sync"])
    [session] = re.findall(r"^```console\n(.*?)^```", (ROOT / "README.md").read_text(), re.S | re.M)
    held, _, diff = session.partition("$ feedkit diff acme\n")
    run_console(held)
    screen, terminal = pty.openpty()  # to a pipe, `diff` prints JSON
    with open(screen, "rb", buffering=0) as output, open(terminal, "wb"):
        subprocess.check_call(["feedkit", "diff", "acme"], stdout=terminal, env=os.environ | {"NO_COLOR": "1"})
        os.write(terminal, b"\0")
        shown = b"".join(iter(lambda: output.read(1), b"\0")).decode().replace("\r", "")
    assert re.sub(r"\(2.*?Z\)", "", shown) == re.sub(r"\(2.*?Z\)", "", diff)


def test_getting_started_leads_to_an_importer_with_alerts(blocks, server, other_server, tmp_path):
    page = (ROOT / "docs/getting-started.md").read_text().replace("https://acme.example", server.url)
    page = page.replace("/opt/feedkit/bin", str(BIN)).replace("/srv/feeds", str(tmp_path))
    page = re.sub(r'mailtos://[^"]+', other_server.script("/chat", status(200)).replace("http", "json"), page)
    probe, config, sync, importer, alerts, cron = re.findall(r"^```(?!sh)\w+\n(.*?)^```", page, re.S | re.M)

    def export_and_run_cron(**state):
        server.script("/products.csv.zip", zipped({"products.csv": catalogue(**state)}))
        mail = run_crontab(cron)
        with closing(sqlite3.connect("products.db")) as db:
            prices = dict(db.execute("SELECT sku, price FROM products"))
        return mail, len(prices), prices["A-17"]

    server.script("/products.csv.zip", zipped({"products.csv": catalogue()}))
    Path("feedkit.toml").write_text(config)
    run_console(probe + sync)
    Path("import.py").write_text(importer)
    Path("feedkit.toml").write_text(alerts + config.replace('schedule = "@hourly"', "cooldown = 0"))
    subprocess.check_call(["feedkit", "check", "--test-alerts"])
    assert export_and_run_cron() == ("", 1200, "24.90")
    assert export_and_run_cron(changed=True) == ("", 1200, "19.90")
    mail, *table = export_and_run_cron(changed=True, broken=True)
    assert ("it is held" in mail, table) == (True, [1200, "19.90"])
    assert export_and_run_cron(changed=True, broken=True) == ("", 1200, "19.90")
    assert len(other_server.requests) == 2  # the test, and the hold


def test_cron_and_backup(blocks, server, tmp_path):
    assert [run_crontab(*blocks("Cron", "crontab")) for _ in range(2)] == ["", ""]
    assert (run_crontab(*blocks("Backup", "crontab")), len(server.requests)) == ("", 1)
    [weekday] = (tmp_path / "feeds").iterdir()
    with FeedCache(weekday) as backup, backup.open("acme") as stream:
        assert stream.read() == GOOD


def test_the_units_commands_start_reload_and_stop_it(blocks):
    unit = configparser.ConfigParser(interpolation=None)
    unit.read_string(*blocks("A systemd unit", "ini"))
    with subprocess.Popen(shlex.split(unit["Service"]["ExecStart"]), stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "acme: new version v1\n"
            subprocess.check_call(unit["Service"]["ExecReload"].replace("$MAINPID", str(process.pid)).split())
            assert process.stdout.readline() == "the config was read again\n"
        finally:
            process.terminate()
    assert process.returncode == 0


@pytest.mark.services
def test_systemd_accepts_the_unit(blocks, tmp_path):
    (unit := tmp_path / "feedkit.service").write_text(*blocks("A systemd unit", "ini"))
    verdict = subprocess.run([program("systemd-analyze"), "verify", unit], capture_output=True, text=True)
    assert (verdict.returncode, "feedkit.service" in verdict.stderr) == (0, False), verdict.stderr


def test_onboarding(blocks, server):
    server.script("/export.zip", zipped({"products.csv": GOOD, "categories.csv": b"id,name\n1,Kitchen\n"}))
    run_console(*blocks("Onboarding a merchant", "console"))


def test_a_broken_night(blocks):
    with DownloadManager.from_config() as manager:
        for _ in GOOD, BAD:
            manager.submit("acme", force_download=True).result()
        run_console("".join(blocks("A broken night", "console")))
        assert manager.feed_cache.open("acme").read() == GOOD


@pytest.mark.services
def test_prometheus_fires_each_alert_for_the_right_feeds(blocks, server, tmp_path, clock):
    feeds = {name: server.script(f"/{name}", GOOD, status(404)) for name in ("broken", "paused")}
    with DownloadManager("cache", feeds | {"fresh": server.script("/fresh", GOOD)}) as manager:
        for feed_id in ["broken", "paused"] * 6:
            manager.submit(feed_id, force_download=True).exception()
        manager.pause("paused")
        list(manager.feed_cache.updates("db"))
        clock(2 * 86400)
        manager.submit("fresh").result()
        metrics = Client(make_app(manager, token="t" * 32)).get("/metrics", auth=("", "t" * 32)).text

    samples = [line.rsplit(" ", 1) for line in metrics.splitlines() if not line.startswith("#")]
    firing = {
        "FeedIsOld": {"feed_id": "broken"},
        "FeedKeepsFailing": {"feed_id": "broken"},
        "FeedWasLeftPaused": {"feed_id": "paused"},
        "ImporterIsBehind": {"reader": "db"},
    }
    case = {
        "interval": "1h",
        "input_series": [{"series": name, "values": f"{value}x80"} for name, value in samples],
        "alert_rule_test": [
            {"alertname": name, "eval_time": "75h", "exp_alerts": [{"exp_labels": labels}]}
            for name, labels in firing.items()
        ],
    }
    (tmp_path / "rules.yml").write_text(*blocks("Prometheus", "yaml"))
    (tmp_path / "test.yml").write_text(
        json.dumps({"rule_files": ["rules.yml"], "evaluation_interval": "1h", "tests": [case]})
    )
    subprocess.check_call([program("promtool"), "test", "rules", "test.yml"])
