"""Implements `feedkit serve`. It starts on the main thread, and each request has a thread of its own."""

from __future__ import annotations

import logging
import os
import secrets
import socket
import threading
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from typing import Any

from feedkit import ConfigError, DownloadManager, FeedError
from feedkit._util.threads import daemon_thread
from feedkit.cache.files.objects import stamp
from feedkit.cli.managers import config_path, import_extra, open_manager
from feedkit.cli.terminal import complain, say

App = Callable[[Any, Any], Iterable[bytes]]


def serve(args: Namespace) -> int:
    web, serving = (import_extra(module, "serve", "web") for module in ("feedkit.web", "werkzeug.serving"))
    logging.getLogger("werkzeug").setLevel(logging.WARNING)  # the page polls, and each request would log a line
    token = secrets.token_urlsafe(24)
    app = _ReloadingApp(args, lambda manager: web.make_app(manager, token=token))
    with closing(app), _listen(args.port) as listener:
        server = serving.make_server(*listener.getsockname(), app, threaded=True, fd=listener.fileno())
        advice = "a browser asks for a login: give any user name, and the token as the password"
        say(f"serving on http://127.0.0.1:{server.port}/", f"token: {token}", advice)
        server.serve_forever()
        raise KeyboardInterrupt  # `serve_forever` returns only after it has caught a KeyboardInterrupt


def _listen(port: int) -> socket.socket:
    if not 0 <= port < 65536:
        raise ConfigError("--port must be between 0 and 65535")
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        problem = f"cannot listen on port {port}: {os.strerror(error.errno or 0)}"
        raise ConfigError(problem, advice="try --port 0") from None


class _ReloadingApp:
    """Gives each request the config as it is now. An earlier manager is closed once its requests and downloads end."""

    def __init__(self, args: Namespace, make_app: Callable[[DownloadManager], App]) -> None:
        self._args, self._make_app, self._path = args, make_app, config_path(args)
        self._changed = threading.Condition()
        self._requests: Counter[DownloadManager] = Counter()  # has each manager that is open
        self._stamp = self._stamp_of_config()
        self._use(open_manager(args))

    def __call__(self, environ: Any, start_response: Any) -> Iterable[bytes]:
        with self._changed:
            self._reload_if_changed()
            manager, app = self._manager, self._app
            self._requests[manager] += 1
        try:
            return app(environ, start_response)
        finally:
            with self._changed:
                self._requests[manager] -= 1
                self._changed.notify_all()

    def close(self) -> None:
        for manager in list(self._requests):
            manager.close(cancel=True)

    def _use(self, manager: DownloadManager) -> None:
        self._manager, self._app = manager, self._make_app(manager)
        self._requests[manager] = 0

    def _stamp_of_config(self) -> str:
        with suppress(OSError):
            return stamp(self._path)
        return ""

    def _reload_if_changed(self) -> None:
        if (seen := self._stamp_of_config()) == self._stamp:
            return
        self._stamp, earlier = seen, self._manager
        try:
            self._use(open_manager(self._args))
        except FeedError as error:
            complain(error.with_advice("going on with the config as it was"))
            return
        daemon_thread(lambda: self._retire(earlier), "reload").start()
        say("the config was read again")

    def _retire(self, manager: DownloadManager) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._requests[manager])
        manager.close()
        with self._changed:
            del self._requests[manager]
