"""Fixtures for the tests of the `feedkit` command."""

import contextlib
import json
import logging
import signal
import subprocess

import pytest

from feedkit.cli import main
from tests.support.cli import COMMAND, Result


@pytest.fixture(autouse=True)
def _workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "NO_COLOR", "FORCE_COLOR", "PYTHONUNBUFFERED":
        monkeypatch.delenv(name, raising=False)
    for name, value in {"XDG_CACHE_HOME": tmp_path / "home", "TERM": "xterm", "COLUMNS": 80, "LINES": 24}.items():
        monkeypatch.setenv(name, str(value))


@pytest.fixture
def configure(server, tmp_path):
    """Writes feedkit.toml. Each feed gets a list of the server's steps."""

    def write(feeds, name="feedkit.toml", **defaults):
        lines = ['feed_cache = "cache"', "[defaults]"]
        lines += [f"{key} = {json.dumps(value)}" for key, value in {"retries": 0, **defaults}.items()]
        lines.append("[feeds]")
        for number, (feed_id, steps) in enumerate(feeds.items()):
            lines.append(f'{json.dumps(feed_id)} = "{server.script(f"/{number}", *steps)}"')
        (tmp_path / name).write_text("\n".join(lines))

    return write


@pytest.fixture
def run(capfd, monkeypatch):
    monkeypatch.setattr(logging, "lastResort", logging.lastResort)
    monkeypatch.setattr(logging.getLogger("feedkit"), "handlers", [])
    handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGHUP)}

    def run(*words):
        try:
            code = main(words)
        except SystemExit as stop:
            code = stop.code
        return Result(code, *capfd.readouterr())

    yield run
    logging.getLogger("feedkit").setLevel(logging.NOTSET)
    for number, handler in handlers.items():
        signal.signal(number, handler)


@pytest.fixture
def spawn():
    with contextlib.ExitStack() as stack:

        def spawn(*words, **options):
            options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
            # A job that a shell put in the background ignores SIGINT, and its children would too.
            before = signal.signal(signal.SIGINT, signal.default_int_handler)
            process = stack.enter_context(subprocess.Popen([*COMMAND, *words], **options))
            signal.signal(signal.SIGINT, before)
            stack.callback(process.kill)
            return process

        yield spawn
