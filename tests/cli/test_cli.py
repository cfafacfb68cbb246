"""The `feedkit` command: in this process where that will do, in a real one for pipes, signals and terminals."""

import io
import json
import logging
import os
import re
import signal
import socket
import stat
import subprocess
import sys
import zipfile

import pytest
import requests

from feedkit import DownloadManager, SourceUnavailable, __version__
from feedkit._util import display
from feedkit.cli import watch
from tests.support import csv, md5, until
from tests.support.cli import ESCAPED, HOSTILE, Screen, cells, ending
from tests.support.http import Stall, status
from tests.support.packing import zipped


def test_importing_the_library_loads_no_front():
    code = "import sys, feedkit; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "feedkit.manager" in loaded
    assert not loaded & {"feedkit.cli", "feedkit.web", "rich", "werkzeug", "jinja2", "prometheus_client"}


def test_version(run):
    assert run("--version") == (0, f"feedkit {__version__}\n", "")


@pytest.mark.parametrize("words", ["", "fetch", "get", "get a --force --history 0", "serve --port x"])
def test_bad_usage_exits_2(run, words):
    code, out, err = run(*words.split())
    assert (code, out) == (2, "")
    assert err.startswith("usage: feedkit")


def test_config_comes_from_the_option_then_the_environment_then_the_folder(run, configure, monkeypatch):
    def listed(*words):
        return json.loads(run(*words, "--json").out)[0]["feed_id"]

    for name in "feedkit", "environment", "option":
        configure({name: [csv()]}, f"{name}.toml")
    assert listed("status") == "feedkit"
    monkeypatch.setenv("FEEDKIT_CONFIG", "environment.toml")
    assert listed("status") == "environment"
    assert listed("-c", "option.toml", "status") == listed("status", "-c", "option.toml") == "option"


@pytest.mark.parametrize(
    ("text", "hint"), [(None, "no feedkit.toml"), ("= 1", "TOML"), ('feed_cache = "c"\ndefaults.colour = 1', "colour")]
)
def test_bad_config_is_one_line_and_exits_2(run, tmp_path, text, hint):
    if text:
        (tmp_path / "feedkit.toml").write_text(text)
    code, out, err = run("sync")
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert hint in err


@pytest.mark.parametrize(
    "words", ["get", "get --history 0", "sync", "sync --watch", "status", "history", "cancel", "accept", "forget"]
)
def test_an_unknown_id_is_one_line_and_exits_2(run, configure, words):
    configure({"acme": [csv()]})
    code, _, err = run(*words.split(), "acne")
    assert code == 2
    assert re.fullmatch(r"feedkit: feed 'acne': .*\n", err)


def test_a_warning_is_one_escaped_line(run, configure, capfd):
    configure({})
    run("status")
    failure = ValueError, ValueError("secret"), None
    logging.lastResort.handle(logging.makeLogRecord({"msg": "got %s", "args": (HOSTILE,), "exc_info": failure}))
    assert capfd.readouterr().err == f"feedkit: got {ESCAPED}\n"


# get


def test_get_obeys_cooldown_force_and_history(run, configure):
    old, new = csv(tag="old"), csv(tag="new")
    configure({"acme": [old, new]})
    assert run("get", "acme") == run("get", "acme", "-o", "-") == (0, old.decode(), "")
    assert run("get", "acme", "--force").out == new.decode()
    assert {run("get", "acme", "--history", which).out for which in ("1", "v1", md5(old))} == {old.decode()}
    assert run("get", "acme", "--history", "2")[:2] == (1, "")


def test_get_writes_any_bytes_unchanged(configure, spawn):
    configure({"acme": [body := bytes(range(1, 256)) * 5000]})
    assert ending(spawn("get", "acme", text=False)) == (0, body, b"")


def test_get_replaces_a_file_in_one_step_and_keeps_its_mode_and_links(run, configure, tmp_path):
    configure({"acme": [csv()]})
    (target := tmp_path / "out.csv").write_text("before")
    target.chmod(0o640)
    (tmp_path / "link").symlink_to(target)
    with target.open() as reader:
        assert run("get", "acme", "-o", "link") == (0, "", "")
        assert reader.read() == "before"
    assert (target.read_bytes(), stat.S_IMODE(target.stat().st_mode)) == (csv(), 0o640)


def test_a_failed_get_leaves_the_file_alone(run, configure, tmp_path, monkeypatch):
    def full_disk(source, file, size):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    configure({"gone": [status(404)], "acme": [csv()]})
    (tmp_path / "out").mkdir()
    (target := tmp_path / "out/feed").write_text("before")
    assert run("get", "gone", "-o", "out/feed").code == 1
    monkeypatch.setattr("shutil.copyfileobj", full_disk)
    assert run("get", "acme", "-o", "out/feed").err == "feedkit: cannot write 'out/feed': No space left on device\n"
    assert (os.listdir("out"), target.read_text()) == (["feed"], "before")


def test_get_writes_into_a_named_pipe(run, configure):
    configure({"acme": [csv()]})
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        assert run("get", "acme", "-o", "pipe").code == 0
        assert reader.read() == csv()


def test_a_url_needs_no_config_and_is_always_rechecked(run, server, tmp_path):
    url = server.script("/hidden", csv(1), csv(2), status(403)) + "?key=hidden"
    assert [run("get", url).out, run("get", url).out] == [csv(1).decode(), csv(2).decode()]
    code, out, err = run("get", url)
    assert (code, out) == (1, "")
    assert "403" in err
    assert "hidden" not in err
    assert stat.S_IMODE((tmp_path / "home/feedkit").stat().st_mode) == 0o700
    assert os.listdir() == ["home"]


ADVICE = {
    "member": (zipped({"a.csv": csv(), "README": b"x"}), "member=*.csv"),
    "allow_html": (b"<html><p>Prices</p></html>", "allow_html=true"),
    "allow_empty": (b"", "allow_empty = true"),
    "unpack": (b"Rar!\x1a\x07\x01\x00", "unpack=false"),
    "headers": (lambda exchange: exchange.answer(csv(), 200 if exchange.headers["K"] else 403), 'headers={K="1"}'),
    "username": (
        lambda exchange: exchange.answer(csv(), 200 if exchange.headers["Authorization"] else 401),
        "username=7",
    ),
}


@pytest.mark.parametrize("key", ADVICE)
def test_the_setting_that_an_error_advises_can_be_given_with_a_url(run, server, key):
    step, setting = ADVICE[key]
    url = server.script("/feed", step)
    code, _, err = run("get", url)
    assert (code, f"--set {key}=" in err) == (1, True), err
    assert run("get", url, "--set", setting, "--set", "timeout=1m", "-o", "out") == (0, "", "")


def test_set_is_not_advised_for_what_only_python_can_give(run, server):
    error = run("get", server.script("/feed", status(401, {"WWW-Authenticate": "Negotiate"}))).err
    assert ("from Python" in error, "--set" in error) == (True, False)


def test_a_bad_use_of_set_is_explained(run, configure, server):
    configure({"acme": [csv()]})
    for target, setting, words in [
        ("acme", "member=a", "--set is for a URL"),
        (server.url, "member", "KEY=VALUE"),
        (server.url, "membr=a", "did you mean 'member'"),
        (server.url, "retries=many", "must be a whole number"),
        (server.url, 'oauth2={scope="a"}', "must have the keys"),
    ]:
        code, _, err = run("get", target, "--set", setting)
        assert (code, words in err) == (2, True), err


def test_advice_for_programs_is_given_as_options(run, configure, clock):
    configure({"acme": [csv()]}, stale_after="1h")
    assert "run `feedkit get URL`" in run("get", "nobody").err
    run("sync")
    clock(7200)
    assert "`feedkit get --history 0`" in run("get", "acme").err
    assert "`feedkit get --history 0`" in run("status").out
    assert run("get", "--history", "0", "acme").out == csv().decode()


def test_debug_shows_the_traceback_of_an_unexpected_error(run, configure, monkeypatch):
    configure({"acme": [csv()]}, cooldown=0)
    monkeypatch.setattr("feedkit.download.attempt.stage", lambda *_: 1 / 0)
    assert "unexpected ZeroDivisionError; `--debug` shows the traceback" in run("get", "acme").err
    log = logging.getLogger("feedkit")
    monkeypatch.setattr(log, "handlers", [])
    try:
        assert "Traceback" in run("get", "acme", "--debug").err
    finally:
        log.setLevel(logging.NOTSET)


def test_a_configured_id_that_looks_like_a_url_is_an_id(run, configure, server, tmp_path):
    url = server.script("/page", csv(1))
    configure({url: [csv(2)]})
    (tmp_path / "local.csv").write_bytes(csv(3))
    assert run("get", url).out == csv(2).decode()
    assert run("get", "file:local.csv").out == csv(3).decode()


# sync


def test_sync_counts_each_outcome(run, configure):
    configure({"same": [csv()], "moving": [csv(1), csv(2)], "gone": [status(404)]})
    code, out, err = run("sync")
    assert code == 1
    assert sorted(out.splitlines()[:2]) == ["moving: new version v1", "same: new version v1"]
    assert out.splitlines()[2:] == ["2 new, 0 unchanged, 0 skipped, 1 failed"]
    assert re.fullmatch(r"feedkit: feed 'gone': .*404.*\n", err)
    assert run("sync") == (1, "0 new, 0 unchanged, 2 skipped, 1 failed\n", err)
    summary = "moving: new version v2\n1 new, 1 unchanged, 0 skipped, 0 failed\n"
    assert run("sync", "same", "moving", "same", "--force") == (0, summary, "")


def test_watch_follows_changes_outlives_failures_and_ends_on_sigterm(configure, spawn):
    configure({"acme": [status(503), csv(), stall := Stall(csv(9), after=5)]}, cooldown=0)
    process = spawn("sync", "--watch")
    assert "503" in process.stderr.readline()
    assert process.stdout.readline() == "acme: new version v1\n"
    stall.wait()
    process.terminate()
    assert ending(process) == (0, "", "")


def test_watch_forces_once_reports_a_backoff_once_and_finds_new_feeds(run, configure, server, monkeypatch):
    configure({"gone": [status(404)], "late": [csv()]})
    listings = [SourceUnavailable("the config server is down"), ["gone"]]

    def feed_ids(manager):
        if listings and isinstance(listings[0], Exception):
            raise listings.pop(0)
        return listings.pop(0) if listings else ["gone", "late"]

    def submit(manager, feed_id, force, real=DownloadManager.submit):
        asked.append(feed_id)
        if min(asked.count("gone"), asked.count("late")) == 3:
            signal.raise_signal(signal.SIGTERM)
        return real(manager, feed_id, force)

    asked = []
    monkeypatch.setattr(DownloadManager, "feed_ids", feed_ids)
    monkeypatch.setattr(DownloadManager, "submit", submit)
    for name in "LIST_EVERY", "SHORTEST_WAIT", "LONGEST_WAIT":
        monkeypatch.setattr(watch, name, 0)
    code, out, err = run("sync", "--watch", "--force")
    assert (code, out, len(server.requests)) == (0, "late: new version v1\n", 2)
    assert re.fullmatch(r"feedkit: the config server is down\nfeedkit: feed 'gone': .*\n", err)


def test_sync_reports_an_unusable_cache_as_failed_feeds(run, configure, tmp_path):
    configure({"acme": [csv()]})
    (tmp_path / "cache").write_text("not a folder")
    code, out, err = run("sync")
    assert (code, out, err.count("\n")) == (1, "0 new, 0 unchanged, 0 skipped, 1 failed\n", 1)


# The other commands


def test_status_and_history_as_tables_and_json(run, configure):
    configure({"acme": [csv(1), csv(200)], "gone": [status(404)], "new": [csv()]})
    run("sync", "acme", "gone")
    run("sync", "acme", "--force")
    _, acme, gone, new = cells(run("status").out)
    assert acme == ["acme", "finished", "v2", "2.8 kB", "just now"]
    assert gone[:2] == ["gone", "failed"]
    assert re.match(r"feed_not_found: http://127.0.0.1:\d+ answered 404", gone[-1])
    assert new == ["new", "never fetched", "-", "-", "-"]
    assert [row[0] for row in cells(run("status", "new", "acme").out)] == ["FEED", "new", "acme"]
    assert [(row[0], row[3]) for row in cells(run("history", "acme").out)[1:]] == [
        ("v2", md5(csv(200))),
        ("v1", md5(csv(1))),
    ]
    with DownloadManager.from_config() as manager:
        assert json.loads(run("status", "--failed", "--json").out) == [manager.status_download("gone")]
        assert json.loads(run("history", "acme", "--json").out) == manager.get_feed_history("acme")


def test_history_shows_the_disk_use_and_follows_a_record_and_pack_reports(run, configure):
    bodies = [csv(300) + b"x,%b,%d\n" % (HOSTILE.encode().replace(b"\r\n", b""), price) for price in (1, 1000, 2)]
    configure({"acme": [*bodies, csv(300)]}, key="id")
    for _ in range(4):
        run("sync", "--force")
    listed = run("history", "acme")
    assert [row[-1][-2:] for row in cells(listed.out)] == ["SK", "kB", " B", " B", " B"]
    assert re.fullmatch(r"4 versions with 17\.\d kB in all take [45]\.\d kB on disk\n", listed.err)
    _, added, *later = cells(run("history", "acme", "--record", "x").out)
    assert (added[2], "\x1b" in added[3]) == ("added", False)
    assert [row[2:] for row in later[:2]] == [["changed", 'price: "1" -> "1000"'], ["changed", 'price: "1000" -> "2"']]
    changes = json.loads(run("history", "acme", "--record", "x", "--since", "1d", "--json").out)
    assert [change["change"] for change in changes] == ["added", "changed", "changed", "removed"]
    assert run("history", "acme", "--record", "y") == (0, "", "feedkit: feed 'acme': no version has that key\n")
    assert run("get", "acme", "--history", changes[-1]["date"]).out == csv(300).decode()
    assert re.fullmatch(r"the versions took (.*), and now take \1\n", run("pack").out)


def test_a_records_changes_leave_out_the_ignored_fields(run, configure):
    configure({"acme": [b"id,price,seen\nx,1,a\n", b"id,price,seen\nx,2,b\n"]}, key="id", ignore_fields=["seen"])
    for _ in range(2):
        run("sync", "--force")
    assert cells(run("history", "acme", "--record", "x").out)[-1][2:] == ["changed", 'price: "1" -> "2"']


def test_status_and_cancel_reach_another_process(run, configure, spawn):
    configure({"acme": [stall := Stall(b"x" * 5000, after=2000)]})
    process = spawn("get", "acme")
    until(lambda: cells(run("status").out)[1] == ["acme", "running", "-", "-", "-", "2.0 kB of 5.0 kB"])
    assert run("cancel", "acme") == (0, "acme: cancelled\n", "")
    assert ending(process)[:2] == (1, "")
    assert stall.dropped.wait(30)
    assert run("cancel", "acme") == (0, "acme: no download is running\n", "")


def test_accept_publishes_what_is_held(run, configure):
    configure({"acme": [csv(100), csv(5)]}, max_shrink=0.5)
    assert [run("sync", "--force").code for _ in range(2)] == [0, 1]
    assert cells(run("status", "--failed").out)[1][:3] == ["acme", "held", "v1"]
    assert run("accept", "acme") == (0, "acme: published v2\n", "")
    assert run("get", "acme").out == csv(5).decode()
    assert run("accept", "acme").code == 1


def test_what_is_held_is_read_and_accepted_by_its_checksum(run, configure):
    configure({"acme": [csv(100), b"id,name,price\n"]})
    assert [run("sync", "--force").code for _ in range(2)] == [0, 1]
    checksum, shown = md5(b"id,name,price\n"), run("status").out
    assert (cells(shown)[1][1], checksum in shown) == ("held", True)
    assert run("get", "acme", "--history", "held") == (0, "id,name,price\n", "")
    assert run("accept", "acme", "--checksum", md5(csv(100))).code == 1
    assert run("accept", "acme", "--checksum", checksum) == (0, "acme: published v2\n", "")


def test_what_get_holds_for_a_url_accept_publishes(run, server):
    url = server.script("/key-s3cret", csv(100), csv(5))
    assert [run("get", url).code for _ in range(2)] == [0, 1]
    assert run("get", url, "--history", "held").out == csv(5).decode()
    assert re.fullmatch(r"url-\w+: published v2\n", run("accept", url).out)
    assert run("get", url).out == csv(5).decode()


def test_validate_names_a_module_beside_the_config(run, configure, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/shop_rules.py").write_text("def has_three_rows(stream): return len(stream.readlines()) == 4")
    configure({"acme": [csv(3), csv(4)]}, "etc/feedkit.toml", validate="shop_rules:has_three_rows")
    first, second = (run("get", "acme", "--force", "-c", "etc/feedkit.toml") for _ in range(2))
    assert (first.code, second.code, "`validate` rejected it" in second.err) == (0, 1, True)


def test_forget_frees_a_retired_feeds_disk(run, configure):
    configure({"retired": [csv()]})
    run("sync")
    configure({})
    assert run("sync") == (0, "0 new, 0 unchanged, 0 skipped, 0 failed\n", "")
    assert "retired" in run("status").out
    assert run("forget", "retired") == (0, "retired: forgotten\n", "")
    assert (run("status", "--json").out, os.listdir("cache/objects")) == ("[]\n", [])


def test_check_names_damage(run, configure, tmp_path):
    configure({"acme": [csv()]})
    run("sync")
    assert run("check") == (0, "the cache is sound\n", "")
    next((tmp_path / "cache/objects").iterdir()).unlink()
    code, out, _ = run("check")
    assert code == 1
    assert re.fullmatch(r"feed 'acme' v1: .* is missing\n", out)


def test_serve_binds_to_loopback_with_a_fresh_token(configure, spawn):
    configure({"acme": [csv()]})
    tokens = set()
    for process, stop, code in [
        (spawn("serve", "--port", "0"), *end) for end in ((signal.SIGTERM, 0), (signal.SIGINT, 130))
    ]:
        url, token = (process.stdout.readline().split()[-1] for _ in range(2))
        assert url.startswith("http://127.0.0.1:")
        assert requests.get(url).status_code == 401
        assert "acme" in requests.get(url, auth=("", token)).text
        process.send_signal(stop)
        assert ending(process)[::2] == (code, "")
        tokens.add(token)
    assert len(tokens) == 2


def test_serve_says_in_one_line_why_it_cannot(run, configure, monkeypatch):
    configure({})
    with socket.create_server(("127.0.0.1", 0)) as taken:
        code, _, err = run("serve", "--port", str(taken.getsockname()[1]))
    assert code == 2
    assert re.fullmatch(r"feedkit: cannot listen on port \d+: Address already in use.*\n", err)
    assert run("serve", "--port", "65536").code == 2
    monkeypatch.delitem(sys.modules, "feedkit.web")
    monkeypatch.setitem(sys.modules, "jinja2", None)
    assert "pip install '.[web]'" in run("serve").err


# Pipes, signals and terminals


@pytest.mark.parametrize("words", ["get acme", "status", "sync"])
def test_a_closed_pipe_ends_quietly(configure, spawn, words):
    configure({"acme": [csv(50_000)]})
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as pipe:
        assert ending(spawn(*words.split(), stdout=pipe)) == (0, None, "")


def test_unwritable_output_is_one_line(configure, spawn):
    configure({"acme": [csv()]})
    with open("feedkit.toml") as read_only:
        code, _, err = ending(spawn("get", "acme", stdout=read_only))
    assert (code, err.count("\n")) == (1, 1)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("words", ["get acme -o out.csv", "sync"])
def test_a_signal_interrupts_the_download_quietly(run, configure, spawn, words, stop):
    configure({"acme": [stall := Stall(csv(), after=5)]})
    process = spawn(*words.split())
    stall.wait()
    process.send_signal(stop)
    assert ending(process) == (128 + stop, "", "")
    assert json.loads(run("status", "--json").out)[0]["error_code"] == "interrupted"
    assert sorted(os.listdir()) == ["cache", "feedkit.toml"]


def test_a_terminal_gets_a_bar_for_each_running_feed(configure, spawn):
    sized, silent = Stall(b"x" * 5000, after=2000), Stall(csv())
    configure({"sized": [sized], HOSTILE: [silent]})
    screen = Screen(spawn, "sync")
    for text in "2 to go", "2.0 kB of 5.0 kB", "━", ESCAPED[:20]:
        screen.wait_for(text)
    silent.release()
    screen.wait_for(f"{ESCAPED}: new version v1")
    sized.release()
    shown = screen.all()
    assert shown.endswith("2 new, 0 unchanged, 0 skipped, 0 failed\n")
    assert not re.search("\x1b]|[\x07\x9b\u202e]", shown)


def test_ctrl_c_gives_the_cursor_back(configure, spawn):
    configure({"acme": [Stall(csv())]})
    screen = Screen(spawn, "sync")
    screen.wait_for("acme")
    screen.process.send_signal(signal.SIGINT)
    shown = screen.all()
    assert screen.process.returncode == 130
    assert shown.rindex("\x1b[?25h") > shown.rindex("\x1b[?25l")
    assert "Traceback" not in shown


def test_a_terminal_gets_colour_and_errors_below_their_rows(run, configure, spawn, monkeypatch):
    configure({"acme": [csv()], "商店": [status(401)]})
    run("sync")
    assert "\x1b[31mfailed" in Screen(spawn, "status").all()
    monkeypatch.setenv("NO_COLOR", "1")
    lines = Screen(spawn, "status").all().splitlines()
    assert lines[1].startswith("acme  finished  v1")
    assert lines[2].startswith("商店  failed    -")
    assert lines[3].startswith("    login_failed: ")
    assert max(map(len, lines)) <= 80


def test_hostile_ids_and_server_texts_stay_text(run, configure):
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as files:
        files.writestr("a.csv", csv())
        files.writestr(HOSTILE, csv())
    configure({HOSTILE: [csv()], "zip": [archive.getvalue()]})
    for words in ["sync"], ["status"], ["cancel", HOSTILE], ["accept", HOSTILE], ["forget", HOSTILE]:
        shown = "".join(run(*words)[1:])
        assert ESCAPED in shown
        assert shown.replace("\n", "").isprintable()
    assert json.loads(run("status", "--json").out)[0]["feed_id"] == HOSTILE


def test_an_ascii_locale_gets_escapes(configure, spawn, monkeypatch):
    configure({"käse": [csv()]})
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert cells(ending(spawn("status")).out)[1][0] == r"k\xe4se"


@pytest.mark.parametrize(
    ("count", "text"), [(0, "0 B"), (999, "999 B"), (1000, "1.0 kB"), (999_960, "1.0 MB"), (2.5e12, "2.5 TB")]
)
def test_sizes(count, text):
    assert display.size(count) == text


@pytest.mark.parametrize(("age", "text"), [(-9, "just now"), (119, "1 min ago"), (7200, "2 h ago"), (9e5, "10 d ago")])
def test_ages(monkeypatch, age, text):
    monkeypatch.setattr("time.time", lambda: 86400 + age)
    assert display.ago("1970-01-02T00:00:00Z") == text


def test_check_and_backup_fail_on_a_folder_that_holds_no_cache(run, configure, tmp_path):
    configure({"acme": [csv()]})
    assert [run(command, "acme").code for command in ("cancel", "accept", "forget")] == [0, 1, 2]
    for words in ["check"], ["check", "--remove-strays"], ["backup", "copy"]:
        result = run(*words)
        assert (result.code, "there is no cache at" in result.out + result.err) == (1, True)
    assert os.listdir(tmp_path) == ["feedkit.toml"]


def test_check_removes_strays_only_when_asked_and_backup_leaves_them_out(run, configure, tmp_path):
    configure({"acme": [csv()]})
    run("sync")
    (tmp_path / "cache/objects/stray").write_text("")
    assert run("backup", "copy")[:2] == (0, "the backup has 1 version of 1 feed; copied 1 file, 47 B\n")
    found = run("check")
    assert (found.code, "--remove-strays" in found.out, (tmp_path / "cache/objects/stray").exists()) == (1, True, True)
    assert run("check", "--remove-strays")[:2] == (
        0,
        "removed 1 file that belonged to no version\nthe cache is sound\n",
    )
