"""The Flask example under real WSGI servers, with their default options and a master that used the manager."""

import concurrent.futures
import contextlib
import importlib.util
import json
import os
import runpy
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import requests

import feedkit
from tests.support import ROOT, csv, free_port, until
from tests.support.catalog import write_lock
from tests.support.children import child
from tests.support.daemons import Daemon, open_folder, program, unprivileged
from tests.support.http import Stall, status

pytestmark = pytest.mark.slow

APP = """
import os
os.environ["FEEDKIT_CONFIG"] = os.path.join(os.path.dirname(__file__), "feedkit.toml")
from flask_app import app, manager

manager.get_feed("boot").close()
manager.submit("boot", force_download=True)
application = app
app.config["FEED_WAIT"] = 60  # for a busy machine

@app.after_request
def sign(response):
    response.headers["Worker"] = f"{os.getpid()} {id(manager)}"
    return response
"""
GUNICORN = [sys.executable, "-m", "gunicorn", "-b", "127.0.0.1:{port}", "-w", "3", "site_app:app"]
UWSGI = [sys.executable, "-c", "import pyuwsgi, sys; pyuwsgi.run(sys.argv[1:])", "--http-socket", "127.0.0.1:{port}"]
UWSGI += ["--die-on-term", "--need-app", "--module", "site_app:app", "--processes", "3"]
SERVERS = {
    "gunicorn": GUNICORN,
    "gunicorn threads": [*GUNICORN, "--threads", "4"],
    "gunicorn preload": [*GUNICORN, "--preload"],
    "gunicorn gevent": [*GUNICORN, "-k", "gevent"],
    "gunicorn gevent preload": [*GUNICORN, "-k", "gevent", "--preload"],
    "uwsgi": [*UWSGI, "--master"],
    "uwsgi threads without master": [*UWSGI, "--threads", "2"],
    "waitress": [sys.executable, "-m", "waitress", "--listen", "127.0.0.1:{port}", "site_app:app"],
}
MODES = {
    "embedded": "",
    "daemon": "WSGIDaemonProcess app processes=2 python-path={site}\nWSGIProcessGroup app",
    "one interpreter": "WSGIApplicationGroup %{GLOBAL}",
}
APACHE = """
ServerName localhost
Listen 127.0.0.1:{port}
DefaultRuntimeDir {site}
PidFile {site}/apache.pid
ErrorLog {site}/apache.log
User nobody
Group nogroup
LoadModule mpm_event_module /usr/lib/apache2/modules/mod_mpm_event.so
LoadModule authz_core_module /usr/lib/apache2/modules/mod_authz_core.so
LoadModule wsgi_module /usr/lib/apache2/modules/mod_wsgi.so
WSGISocketPrefix {site}/wsgi
WSGIPythonPath {site}
{daemon}
WSGIScriptAlias /second {site}/site_app.py
WSGIScriptAlias / {site}/site_app.py
"""


@pytest.fixture
def site(server):
    with open_folder() as folder:
        shutil.copy(ROOT / "docs/examples/flask_app.py", folder)
        (folder / "site_app.py").write_text(APP)
        feeds = "".join(f'{name} = "{server.url}/{name}"\n' for name in ("boot", "slow", "shared"))
        feeds += "".join(f'{name} = {{location = "{server.url}/{name}", cooldown = 0}}\n' for name in ("xml", "json"))
        (folder / "feedkit.toml").write_text(f'feed_cache = "cache"\n[feeds]\n{feeds}')
        server.script("/boot", csv(1))
        yield folder


def exercise(server, urls, workers):
    """Start on one worker, watch on others, cancel on any; then many ask at once."""
    slow, shared = Stall(csv(1000), after=500), Stall(csv(9), after=5)
    server.script("/slow", slow)
    server.script("/shared", shared)

    def call(method, path, turn=0):
        return requests.request(method, f"{urls[turn % len(urls)]}/feeds/{path}", timeout=60)

    assert call("GET", "boot/content").content == csv(1)
    assert call("POST", "slow/download").status_code == 202
    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        saw_progress = set()

        def enough_workers_see_it():
            for answer in pool.map(lambda turn: call("GET", "slow", turn), range(6)):
                assert answer.json()["state"] == "in_progress"
                if answer.json()["bytes"] == 500:
                    saw_progress.add(answer.headers["Worker"])
            return len(saw_progress) >= workers

        until(enough_workers_see_it, 60)
        assert set(pool.map(lambda turn: call("POST", "slow/download", turn).status_code, range(6))) == {409}
        assert call("DELETE", "slow/download", 1).json() == {"cancelled": True}
        assert slow.dropped.wait(30)
        assert call("GET", "slow").json()["error_code"] == "cancelled"

        bodies = pool.map(lambda turn: call("GET", "shared/content", turn).content, range(6))
        shared.wait()
        shared.release()
        assert list(bodies) == [csv(9)] * 6
    assert [request.target for request in server.requests].count("/shared") == 1


@pytest.mark.parametrize("name", SERVERS)
def test_a_module_level_manager_just_works(server, site, name):
    port = free_port()
    with Daemon([word.format(port=port) for word in SERVERS[name]], port, cwd=site) as daemon:
        exercise(server, [f"http://127.0.0.1:{port}"], workers=1 if name == "waitress" else 2)
        assert "Traceback" not in daemon.output()
    assert feedkit.FeedCache(site / "cache").check() == []


def test_the_example_serves_the_stored_version_while_the_supplier_fails_or_is_silent(server, site, monkeypatch):
    server.script("/json", csv(1), status(404), Stall(csv(2), after=5))
    server.script("/slow", Stall(csv(2), after=5))
    monkeypatch.setenv("FEEDKIT_CONFIG", str(site / "feedkit.toml"))
    example = runpy.run_path(str(site / "flask_app.py"))

    def get(feed_id, wait):
        example["app"].config["FEED_WAIT"] = wait
        with example["app"].test_client().get(f"/feeds/{feed_id}/content") as answer:
            return answer.status_code, answer.data, answer.headers.get("Feed-Error")

    try:
        assert get("json", 60) == (200, csv(1), None)
        assert get("json", 60) == (200, csv(1), "feed_not_found")
        assert get("json", 0.1) == (200, csv(1), "download_still_running")
        assert get("slow", 0.1)[0] == 409  # nothing is stored
    finally:
        example["manager"].close(cancel=True)


@contextlib.contextmanager
def apache(site, directives):
    """Yields the address. mod_wsgi runs the system's Python as another user, so it gets copies of our packages."""
    same_version = f"import sys; assert sys.version_info[:2] == {sys.version_info[:2]}"
    subprocess.run(["/usr/bin/python3", "-c", same_version], check=True)
    needed = "feedkit attr attrs cachetools cronsim requests urllib3 idna certifi charset_normalizer isal lxml"
    needed += " msgspec regex flask werkzeug jinja2 markupsafe itsdangerous click blinker"
    for name in needed.split():
        source = Path(importlib.util.find_spec(name).origin).parent
        shutil.copytree(source, site / name, ignore=shutil.ignore_patterns("__pycache__"))
    (site / "cache").mkdir()
    if user := unprivileged():
        os.chown(site / "cache", user["user"], user["group"])
    port = free_port()
    (site / "apache.conf").write_text(
        APACHE.format(site=site, port=port, daemon=directives.replace("{site}", str(site)))
    )
    with Daemon([program("apache2"), "-f", site / "apache.conf", "-DFOREGROUND"], port):
        try:
            yield f"http://127.0.0.1:{port}"
        finally:
            print((site / "apache.log").read_text())


@pytest.mark.services
@pytest.mark.parametrize("mode", MODES)
def test_it_works_in_apache_with_mod_wsgi_and_two_apps_per_process(server, site, mode):
    with apache(site, MODES[mode]) as address:
        urls, one_interpreter = [address, f"{address}/second"], "GLOBAL" in MODES[mode]
        exercise(server, urls, workers=2 if one_interpreter else 3)
        # The parsers are C extensions, and lxml loads into only one interpreter of a process.
        for rows, url in enumerate(urls * 2, start=30_000):
            bodies = {
                "xml": b"<shop>%b</shop>" % b"".join(b'<offer id="%d" price="9.99"/>' % n for n in range(rows)),
                "json": json.dumps([{"id": n} for n in range(rows)]).encode(),
            }
            for name, body in bodies.items():
                server.script(f"/{name}", body)
                answer = requests.get(f"{url}/feeds/{name}/content", timeout=20).content
                may_lack_lxml = name == "xml" and rows > 30_000 and not one_interpreter
                cause = requests.get(f"{url}/feeds/{name}", timeout=20).json().get("error_message", "")
                assert answer == body or (may_lack_lxml and "WSGIApplicationGroup %{GLOBAL}" in cause)


@pytest.mark.services
def test_a_mod_wsgi_daemon_that_is_reloaded_hands_its_download_over(server, site):
    server.script("/slow", first := Stall(csv(5), after=5), csv(5))
    with apache(site, MODES["daemon"].replace("processes=2", "processes=1")) as address:
        download_id = requests.post(f"{address}/feeds/slow/download", timeout=30).json()["download_id"]
        first.wait()
        os.utime(site / "site_app.py", (0, 0))
        until(lambda: requests.get(f"{address}/feeds/slow", timeout=30).json()["state"] != "in_progress")
        final = requests.get(f"{address}/feeds/slow", timeout=30).json()
        assert (final["state"], final["download_id"]) == ("finished", download_id)


@pytest.mark.parametrize("name", ["gunicorn gevent", "gunicorn gevent preload"])
@pytest.mark.parametrize("used_before_fork", [True, False])
def test_under_gevent_https_and_large_feeds_work(site, tls_server, ca, name, used_before_fork):
    body, port = csv(500_000), free_port()
    feeds = f'boot = "{tls_server.script("/boot", csv(1))}"\nlarge = "{tls_server.script("/large", body)}"'
    (site / "feedkit.toml").write_text(f'feed_cache = "cache"\n[defaults]\nverify = "{ca.path}"\n[feeds]\n{feeds}')
    if not used_before_fork:
        (site / "site_app.py").write_text(APP.replace("manager.get_feed(", "# ").replace("manager.submit(", "# "))
    with Daemon([word.format(port=port) for word in SERVERS[name]], port, cwd=site) as daemon:
        urls = [f"http://127.0.0.1:{port}/feeds/{feed_id}/content" for feed_id in ("large", "boot") * 3]
        with concurrent.futures.ThreadPoolExecutor(6) as pool:
            assert list(pool.map(lambda url: requests.get(url, timeout=20).content, urls)) == [body, csv(1)] * 3
        assert "Traceback" not in daemon.output()


HANDING_OVER = """
import json, os, time, feedkit
feedkit.engine.lifecycle.ABORT_SECONDS = 10  # so that a busy machine does not cut the hand-over short
def note(who):
    line = who + " {feed_id} {download_id} {error_code}\\n"
    return lambda final: os.write(2, line.format_map({"error_code": "finished"} | final).encode())
manager = feedkit.DownloadManager.from_config("feedkit.toml", callback=note("manager"))

def app(environ, start_response):
    if environ["REQUEST_METHOD"] == "POST":
        answer = manager.start_download("slow")
        manager.start_download("shared", callback=note("own"))
        manager.start_download("elsewhere", uri=environ["QUERY_STRING"])
        while manager.status_download("slow")["bytes"] < 5:  # the worker may be replaced right after this request
            time.sleep(0.01)
    else:
        answer = manager.status_download("slow")
    start_response("200 OK", [("Worker", str(os.getpid()))])
    return [json.dumps(answer).encode()]
"""
RECYCLING = {
    "gunicorn max-requests": ([*GUNICORN, "-w", "1", "--max-requests", "1"], None),
    "gunicorn reload": ([*GUNICORN, "-w", "1", "--threads", "2", "--preload"], signal.SIGHUP),
    "gunicorn gevent": ([*GUNICORN, "-w", "1", "-k", "gevent", "--preload"], signal.SIGHUP),
    "uwsgi max-requests": ([*UWSGI[:-1], "1", "--master", "--max-requests", "1", "--min-worker-lifetime", "0"], None),
}


@pytest.mark.parametrize("name", RECYCLING)
def test_a_worker_that_is_replaced_exits_and_the_next_one_carries_its_download_on(server, site, name):
    (site / "site_app.py").write_text(HANDING_OVER)
    server.script("/slow", first := Stall(csv(5), after=5), csv(5))
    server.fallback = Stall(csv())
    (command, reload), port = RECYCLING[name], free_port()
    url = f"http://127.0.0.1:{port}"
    with Daemon([word.format(port=port) for word in command], port, cwd=site) as daemon:
        started = requests.post(f"{url}?{server.url}/elsewhere", timeout=30)
        first.wait()
        if reload:
            daemon.process.send_signal(reload)
        until(lambda: not os.path.exists(f"/proc/{started.headers['Worker']}"), 20)

        with feedkit.DownloadManager.from_config(site / "feedkit.toml") as script:
            script.get_feed("boot").close()
            codes = [script.status_download(feed_id)["error_code"] for feed_id in ("slow", "shared", "elsewhere")]
        assert (codes, [one.target for one in server.requests].count("/slow")) == (["interrupted"] * 3, 1)

        download_id = started.json()["download_id"]
        carried_on = requests.get(url, timeout=30).json()
        assert (carried_on["download_id"], carried_on["state"] != "failed") == (download_id, True)
        until(lambda: f"manager slow {download_id} finished" in daemon.output())
        heard = [line.split() for line in daemon.output().splitlines() if line.startswith(("manager ", "own "))]
    assert sorted((who, feed_id, end) for who, feed_id, _, end in heard) == [
        ("manager", "elsewhere", "interrupted"),
        ("manager", "slow", "finished"),
        ("own", "shared", "interrupted"),
    ]


def test_a_hand_over_needs_no_write_lock_and_does_not_go_on_for_ever(server, folder, cache):
    server.fallback = Stall(csv(), after=5)
    as_worker = "sys.modules['mod_wsgi'] = type('Module', (), {'process_group': ''})\n"
    as_worker += "feedkit.engine.lifecycle.ABORT_SECONDS = 10\n"  # for a busy machine; a wait for the lock takes 60 s
    carry_on = "while manager.status_download('a').get('bytes') == 0: time.sleep(0.01)\ntime.sleep(0.1); say(); input()"
    for number in range(6):
        with child(
            as_worker + ("" if number else "manager.start_download('a')\n") + carry_on, folder, server.url
        ) as worker:
            worker.stdout.readline()
            until(lambda: cache.list_feeds("a")[0]["status"].get("bytes") != 0)
            with write_lock(cache):
                worker.communicate("\n", timeout=30)
    [attempt] = cache.get_attempts("a")
    assert ("replaced its worker 5 times" in attempt["status"]["error_message"], len(server.requests)) == (True, 5)
