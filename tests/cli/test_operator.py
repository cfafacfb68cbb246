"""Looking after many feeds: quiet runs, selecting feeds, moved addresses, and a server that rereads its config."""

import json
import re
from pathlib import Path

import requests

from feedkit import DownloadManager, FeedCache
from tests.support import csv, until
from tests.support.cli import cells
from tests.support.http import redirect, status

HELD = csv().replace(b"price", b"cost")


def test_quiet_prints_each_event_once_also_if_another_program_has_met_it(run, configure):
    configure({"a": [csv(), status(503), status(503), csv(4)], "b": [csv(), csv(), HELD]}, require=["price"])
    assert run("sync", "--quiet") == (0, "", "")
    code, out, err = run("sync", "--quiet", "--force")
    assert (code, out, re.findall(r"feed '(.)'", err), "503" in err) == (1, "", ["a"], True)
    assert run("sync", "--quiet") == run("sync", "a", "-q", "--force") == (1, "", "")
    assert run("get", "b", "--force").code == 1
    code, out, err = run("sync", "--quiet", "--force")
    assert (out, re.findall(r"feed '(.)'", err), "held" in err) == ("a: recovered\n", ["b"], True)
    assert run("sync", "--quiet", "nosuch")[::2] == (2, run("sync", "nosuch").err)


def test_feeds_are_selected_by_state_and_host(run, configure, server):
    configure({"down": [status(503), csv()], "fine": [csv()], "held": [HELD]}, require=["price"])
    with open("feedkit.toml", "a") as config:
        config.write(f'\nelsewhere = "{server.script("/x", status(404)).replace("127.0.0.1", "localhost")}"')

    def listed(*options):
        return [one["feed_id"] for one in json.loads(run("status", "--json", *options).out)]

    assert listed("--host", "LOCALHOST") == listed("--host", "http://localhost:1/x") == ["elsewhere"]
    run("sync")
    assert (listed("--failed", "--host", "127.0.0.1"), listed("--held")) == (["down", "held"], ["held"])
    assert run("pause", "--failed", "--host", "localhost").out == "elsewhere: paused\n"
    assert run("resume", "--host", "localhost", "--host", "other.example").out == "elsewhere: resumed\n"
    assert (run("pause").code, run("pause", "--host", "other.example")) == (2, (0, "", "feedkit: no feed matches\n"))
    assert run("sync", "--failed", "--host", "127.0.0.1", "--force").out.endswith(
        "1 new, 0 unchanged, 0 skipped, 1 failed\n"
    )
    with DownloadManager("cache", {"fine": server.url, "new": "file:x"}) as manager, FeedCache("cache") as cache:
        found = {one["feed_id"]: (one["host"], one["configured"]) for one in manager.list_feeds()}
        assert [found[name] for name in ("elsewhere", "fine", "new")] == [
            ("localhost", False),
            ("127.0.0.1", True),
            (None, True),
        ]
        assert [(one["host"], one["configured"]) for one in cache.list_feeds("down")] == [("127.0.0.1", None)]


def test_a_permanent_redirect_is_shown_without_the_new_addresses_secrets(run, configure, other_server):
    new = other_server.script("/KEY", csv(), status(404), csv()).replace("//", "//me:KEY@") + "?key=KEY"
    configure({"acme": [redirect(new, 301), redirect(new, 308), redirect(new, 301), redirect(new, 302)]})
    for _ in range(2):  # it succeeds, and then it fails
        run("sync", "--force")
        assert f"moved for good to an address at {other_server.url};" in cells(run("status").out)[1][-1]
        [shown] = json.loads(run("status", "--json").out)
        assert (shown["moved"], shown["moved_to"]) == (True, other_server.url)
    probed = run("probe", "acme").out
    assert (re.search(r"moved: +for good, to an address at (\S+);", probed)[1], "KEY" in probed) == (
        other_server.url,
        False,
    )
    run("sync", "--force")
    with FeedCache("cache") as cache:
        assert [(one["moved"], one["moved_to"]) for one in cache.list_feeds()] == [(False, None)]
    assert json.loads(run("probe", "acme", "--json").out)["moved"] is False


def test_check_covers_alerts_and_the_table_and_sends_a_test(run, other_server, tmp_path):
    chat = other_server.script("/hook", status(200)).replace("http", "json")
    Path("m.csv").write_text("id,location,retries\na,https://a.example/,often\n")
    Path("feedkit.toml").write_text(f'feed_cache = "cache"\nfeeds_from = "m.csv"\nalerts = ["{chat}", "nosuch://x"]')
    code, out, _ = run("check", "--config")
    assert (code, "line 2 of m.csv" in out, "address 2" in out, out.splitlines()[-1]) == (
        2,
        True,
        True,
        "the config has 2 problems",
    )
    assert other_server.requests == []
    code, _, err = run("check", "--test-alerts")
    assert (code, "address 2" in err, len(other_server.requests), (tmp_path / "cache").exists()) == (1, True, 1, False)


def test_serve_reads_a_changed_config_again_and_keeps_the_old_one_if_it_is_bad(configure, spawn, server):
    configure({"acme": [status(404)]})
    process = spawn("serve", "--port", "0")
    url, token = (process.stdout.readline().split()[-1] for _ in range(2))

    def fetch_now():
        session = requests.Session()
        session.auth = "", token
        assert session.post(f"{url}feeds/acme/download", json={"force_download": True}).status_code == 202
        return until(lambda: (state := session.get(f"{url}feeds/acme").json()["state"]) != "in_progress" and state)

    assert fetch_now() == "failed"
    Path("feedkit.toml").write_text(f'feed_cache = "cache"\n[feeds]\nacme = "{server.script("/right", csv())}"')
    assert fetch_now() == "finished"
    Path("feedkit.toml").write_text("[feeds")
    assert fetch_now() == "finished"
    assert "going on with the config as it was" in process.stderr.readline()


def test_an_unreadable_table_is_reported_once_and_stops_no_other_feed(run, server):
    Path("feedkit.toml").write_text(f'feed_cache = "c"\nfeeds_from = "m.csv"\nfeeds.a = "{server.script("/a", csv())}"')
    for command, text in ("sync", "1 new"), ("status", "finished"):
        code, out, err = run(command)
        assert (code, text in out, err.count("m.csv")) == (2, True, 1)
