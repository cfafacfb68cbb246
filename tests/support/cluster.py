"""A config for several machines, and real workers for it."""

import contextlib
import json
import signal
import sys

from feedkit import DownloadManager
from tests.support import ROOT, until
from tests.support.daemons import Daemon


class Cluster(contextlib.ExitStack):
    def __init__(self, folder, catalog, broker):
        super().__init__()
        self.folder, self.config, self._top = folder, folder / "feedkit.toml", {"catalog": catalog, "broker": broker}

    def configure(self, feeds, defaults=None, **top):
        """Writes the config, and returns a manager that has read it."""
        tables = {"": {"feed_cache": "cache", **self._top, **top}, "[defaults]": defaults or {}, "[feeds]": feeds}
        lines = (
            line
            for name, table in tables.items()
            for line in (name, *(f"{key} = {json.dumps(value)}" for key, value in table.items() if value is not None))
        )
        self.config.write_text("\n".join(lines))
        manager = DownloadManager.from_config(self.config)
        self.callback(manager.close, cancel=True)
        return manager

    def own_worker(self, *arguments, code=""):
        """A worker of the user's own Celery app: the example in the docs, followed by `code`."""
        (self.folder / "celery_app.py").write_text((ROOT / "docs/examples/celery_app.py").read_text() + code)
        return self.worker(
            command=["celery", "-A", "celery_app", "worker", "-l", "INFO", "--without-mingle", *arguments]
        )

    def worker(self, concurrency=2, command=None):
        command = command or ["feedkit", "-c", self.config, "worker", "--concurrency", concurrency]
        daemon = self.enter_context(Daemon([sys.executable, "-m", *command], cwd=self.folder))
        self.callback(daemon.signal, signal.SIGKILL)
        until(lambda: daemon.ready() and " ready." in daemon.output(), 60)
        return daemon
