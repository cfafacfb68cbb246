"""When `sync --watch` looks at a feed, and what SIGHUP does to it."""

import signal
import time

from feedkit import DownloadManager
from feedkit.cli import watch
from tests.support import csv, until
from tests.support.cli import ending
from tests.support.http import Stall


def test_a_feed_is_not_looked_at_before_it_is_due(run, server, tmp_path, monkeypatch):
    (tmp_path / "feedkit.toml").write_text(f"""
        feed_cache = "cache"
        defaults.location = "{server.script("/feed", csv())}"
        [feeds]
        yearly = {{schedule = "@yearly"}}
        hourly = {{cooldown = "1h"}}
        always = {{cooldown = 0}}
        paused = {{cooldown = 0}}
    """)
    run("pause", "paused")

    def submit(manager, feed_id, force, real=DownloadManager.submit):
        asked.append(feed_id)
        if asked.count("always") == 3:
            signal.raise_signal(signal.SIGTERM)
        return real(manager, feed_id, force)

    asked = []
    monkeypatch.setattr(DownloadManager, "submit", submit)
    monkeypatch.setattr(watch, "SHORTEST_WAIT", 0.01)
    assert run("sync", "--watch").code == 0
    assert sorted(asked) == ["always", "always", "always", "hourly", "paused", "yearly"]


def test_a_missing_secret_is_reported_once(run, tmp_path, monkeypatch):
    (tmp_path / "feedkit.toml").write_text('feed_cache = "cache"\nfeeds.acme.location = {env = "NOT_SET"}')

    def submit(manager, feed_id, force, real=DownloadManager.submit):
        if manager.list_feeds(feed_id)[0]["failures"] == 3:
            signal.raise_signal(signal.SIGTERM)
        return real(manager, feed_id, force)

    monkeypatch.setattr(DownloadManager, "submit", submit)
    monkeypatch.setattr(watch, "SHORTEST_WAIT", 0.01)
    assert run("sync", "--watch").err.count("NOT_SET") == 1


def test_sighup_rereads_the_config_and_loses_no_download(configure, spawn, tmp_path, server):
    configure({"slow": [stall := Stall(csv(), after=5)]})
    process = spawn("sync", "--watch")
    stall.wait()
    config = (tmp_path / "feedkit.toml").read_text()

    (tmp_path / "feedkit.toml").write_text("[")
    process.send_signal(signal.SIGHUP)
    assert process.stderr.readline().endswith("going on with the config as it was\n")

    (tmp_path / "feedkit.toml").write_text(f'{config}\nadded = "{server.script("/added", csv())}"')
    process.send_signal(signal.SIGHUP)
    assert [process.stdout.readline() for _ in range(2)] == ["the config was read again\n", "added: new version v1\n"]
    stall.release()
    assert process.stdout.readline() == "slow: new version v1\n"

    (tmp_path / "feedkit.toml").write_text(f'{config}\nlast = "{server.script("/last", last := Stall(csv()))}"')
    process.send_signal(signal.SIGHUP)
    last.wait()
    time.sleep(0.3)  # for any second report of "slow"
    last.release()
    assert [process.stdout.readline() for _ in range(2)] == ["the config was read again\n", "last: new version v1\n"]
    process.terminate()
    assert (ending(process), len(server.requests)) == ((0, "", ""), 3)


def test_a_resumed_feed_is_fetched(run, configure, spawn, server):
    configure({"paused": [csv()], "other": [csv()]})
    run("pause", "paused")
    process = spawn("sync", "--watch")
    assert process.stdout.readline() == "other: new version v1\n"
    run("resume", "paused")
    until(lambda: len(server.requests) == 2)
    assert process.stdout.readline() == "paused: new version v1\n"
