"""A WSGI app with a JSON API, metrics and a status page. Needs the extra `web`.

The app starts no thread: each request runs on the server's request thread.
"""

from __future__ import annotations

import importlib.util

from feedkit.errors import missing_extra

if not all(map(importlib.util.find_spec, ("jinja2", "prometheus_client", "werkzeug"))):
    raise ImportError(str(missing_extra("feedkit.web", "web")))

from feedkit.web.app import make_app

__all__ = ["make_app"]
