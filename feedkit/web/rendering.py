"""Fills the templates, builds their addresses, and serves their style and script. Runs on the request thread."""

from __future__ import annotations

import time
from collections.abc import Mapping
from importlib.resources import files
from urllib.parse import quote, urlencode

import attrs
import jinja2
from werkzeug.wrappers import Request, Response

from feedkit._util import display
from feedkit.web import causes, health
from feedkit.web.access import Access


@attrs.frozen
class Visitor:
    """Whoever has asked for a page."""

    request: Request
    access: Access

    def may(self, method: str, address: str) -> bool:
        return self.access.would_admit(self.request, method, address)


def page_address(**query: object) -> str:
    """The address of a page, without the app's prefix. Empty values are left out."""
    given = {name: value for name, value in query.items() if value}
    return "/?" + urlencode(given, doseq=True, errors="replace")


def api_address(name: str, feed_id: str, **options: object) -> str:
    """The address of one of a feed's API calls, without the app's prefix. Any id fits in the query."""
    return f"/feeds/-/{name}?" + urlencode({"id": feed_id, **options}, errors="replace")


def render(request: Request, template: str, values: Mapping[str, object], status: int = 200) -> Response:
    root = request.script_root and "/" + quote(request.script_root.lstrip("/"))
    return Response(_templates.get_template(template).render(values, root=root), status, mimetype="text/html")


def asset(request: Request, name: str) -> Response:
    kind = "text/css" if name.endswith(".css") else "text/javascript"
    return Response((files("feedkit.web") / "static" / name).read_bytes(), mimetype=kind)


def _utc(date: str) -> str:
    return date[: len("2000-01-01T00:00")].replace("T", " ") + " UTC"


def _time_until(date: str) -> str:
    seconds = display.timestamp(date) - time.time()
    for unit, length in ("d", 86400), ("h", 3600), ("min", 60):
        if seconds >= length:
            return f"in {seconds / length:.0f} {unit}"
    return "within a minute" if seconds > 0 else "due now"


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("feedkit.web"), autoescape=True, trim_blocks=True, lstrip_blocks=True
)
_templates.globals |= {
    "page_address": page_address,
    "api_address": api_address,
    "health": health,
    "urlencode": urlencode,
}
_templates.filters |= {
    "plain": display.plain,
    "size": display.size,
    "result": lambda attempt: display.result(attempt, attempt["status"]).capitalize(),
    "key_name": display.key_name,
    "ago": display.ago,
    "progress": display.progress,
    "number": "{:,}".format,
    "split_outside_quotes": causes.split_outside_quotes,
    "utc": _utc,
    "time_until": _time_until,
}
