"""POSTs a download's final status to a URL.

`deliver` runs on a delivery thread. Another thread may call `hang_up` to abort it.
"""

from __future__ import annotations

import hmac

from feedkit._util.fork import PerProcess
from feedkit.download.job import Job, stopped_after
from feedkit.download.sources.http.client import Connections, HttpSession, release
from feedkit.errors import FeedError, SourceUnavailable
from feedkit.settings.services import TIMEOUT, ServiceConfig


class Webhook:
    """The Receiver for the Dirigent or a callback URL. It signs each body with HMAC-SHA256 if it has a `secret`."""

    def __init__(self, config: ServiceConfig) -> None:
        self._settings, self._secret = config.http(config.url), config.secret
        self._connections = PerProcess(Connections)
        self._jobs: PerProcess[set[Job]] = PerProcess(set)
        self.identity = f"POST {self._settings.location.url}".encode()
        self.name = f"{config.name} {self._settings.location}"

    def deliver(self, body: str) -> None:
        data = body.encode()
        headers = {"Content-Type": "application/json", "Content-Length": str(len(data))}
        if self._secret:
            headers["X-Feedkit-Signature"] = "sha256=" + hmac.new(self._secret.encode(), data, "sha256").hexdigest()
        with stopped_after(TIMEOUT) as job:
            session = HttpSession(self._connections.get(), self._settings, job)
            self._jobs.get().add(job)
            try:
                release(response := session.call(self._settings.location, headers, data))
            except FeedError:
                if job.stopped:
                    raise SourceUnavailable(f"no answer within {TIMEOUT:g} s") from None
                raise
            finally:
                self._jobs.get().remove(job)
        # A redirect counts as a failure: following it would turn the POST into a GET, or leak the body.
        if not 200 <= response.status_code < 300:
            raise SourceUnavailable(f"it answered {response.status_code}")

    def hang_up(self) -> None:
        for job in self._jobs.get().copy():
            job.stop()
        self._connections.get().close()
