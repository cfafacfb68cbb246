"""The recipes in docs/recipes.md run, with their paths in a temporary folder and their merchants on loopback."""

import configparser
import json
import os
import re
import shlex
import subprocess
import sys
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
    return subprocess.run(command, shell=True, env={"PATH": "/usr/bin:/bin"}, capture_output=True, text=True).stderr


def run_console(session):
    """Each line below a command must be in its output. `...` stands for any text."""
    for command, *expected in (step.splitlines() for step in session.split("$ ")[1:]):
        output = subprocess.getoutput(command)
        for line in expected:
            assert re.search("^" + re.escape(line).replace(r"\.\.\.", ".*") + "$", output, re.M), (command, output)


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
    (tmp_path / "rules.yml").write_text(*blocks("Alerts", "yaml"))
    (tmp_path / "test.yml").write_text(
        json.dumps({"rule_files": ["rules.yml"], "evaluation_interval": "1h", "tests": [case]})
    )
    subprocess.check_call([program("promtool"), "test", "rules", "test.yml"])
