"""A WSGI app with a JSON API, metrics and a status page. Needs the extra `web`.

Each request runs on the server's request thread. Only comparisons.py starts threads.

    app.py, access.py           routes and errors; who gets in
    api.py, content.py, metrics.py
                                the JSON API; a stored version as a download; Prometheus
    page.py, rendering.py       which page a request asks for; its template
    list_page.py, feed_page.py, plot.py
                                what each page shows
    health.py, causes.py        a feed's state, and its failure in plain words
    evidence.py, comparisons.py what changed between two files; the threads that work it out
"""

from __future__ import annotations

import importlib.util

from feedkit.errors import missing_extra

if not all(map(importlib.util.find_spec, ("jinja2", "prometheus_client", "werkzeug"))):
    raise ImportError(str(missing_extra("feedkit.web", "web")))

from feedkit.web.app import make_app

__all__ = ["make_app"]
