"""A WSGI app with a JSON API, metrics and a status page. Needs the extra `web`.

Each request runs on the server's request thread. Only records/background.py starts threads.

    app.py, access.py           routes and errors; who gets in
    api.py, content.py, metrics.py
                                the JSON API; a stored version as a download; Prometheus
    page.py, rendering.py       which page a request asks for; its template
    list_page.py, feed_page.py  what each page shows
    found_feeds.py              an action for all feeds that the list has found
    health.py, causes.py        a feed's state, and its failure in plain words
    records/                    changes between versions, and one record's history
"""

from __future__ import annotations

import importlib.util

from feedkit.errors import missing_extra

if not all(map(importlib.util.find_spec, ("jinja2", "werkzeug"))):
    raise ImportError(str(missing_extra("feedkit.web", "web")))

from feedkit.web.app import make_app

__all__ = ["make_app"]
