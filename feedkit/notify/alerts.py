"""The receivers of alerts: an Apprise address, or a callable. `deliver` runs on a delivery thread."""

from __future__ import annotations

import importlib.util
import json
import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from feedkit.cache.catalog.alerts import StoredAlert
from feedkit.errors import ConfigError, FeedError, SourceUnavailable, missing_extra
from feedkit.notify import alert_text
from feedkit.settings import services
from feedkit.status import Alert

TEST_MESSAGE = "This is a test. Alerts about feeds will come here."

log = logging.getLogger("feedkit")


class AlertReceiver:
    """A Receiver whose message is a JSON list of all the alerts that were gathered."""

    identity: bytes
    name: str
    wants_present_trouble = True  # when a cache first has this receiver

    def deliver(self, body: str) -> None:
        self.send(json.loads(body))

    def send(self, alerts: list[StoredAlert]) -> None:
        raise NotImplementedError

    def send_test(self) -> None:
        raise NotImplementedError

    def problem(self) -> ConfigError | None:
        """What is wrong with its address, as far as that shows without sending."""
        return None

    def hang_up(self) -> None:
        pass


class AlertFunction(AlertReceiver):
    """A callable has no name that is the same in all processes, so by default all count as one receiver."""

    name = "the `alerts` callable"

    def __init__(self, function: Callable[[list[Alert]], object], identity: bytes = b"alert callable") -> None:
        self._function, self.identity = function, identity

    def send(self, alerts: list[StoredAlert]) -> None:
        self._call(list(map(alert_text.for_programs, alerts)))

    def send_test(self) -> None:
        self._call([{"feed_id": "test", "event": "recovered", "message": TEST_MESSAGE}])

    def _call(self, alerts: list[Alert]) -> None:
        try:
            self._function(alerts)
        except (Exception, SystemExit) as error:
            log.debug("the `alerts` callable raised", exc_info=True)
            raise FeedError(f"it raised {type(error).__name__}", advice="the DEBUG log has the traceback") from None


class AppriseAddress(AlertReceiver):
    """Apprise is loaded only when it is needed, as that takes long."""

    def __init__(self, url: str, number: int) -> None:
        self._url, self.identity = url, f"alert {url}".encode()
        scheme = re.match(r"[A-Za-z0-9+]{1,20}://", url)
        self.name = f"address {number} of `alerts`" + (f" ({scheme[0]})" if scheme else "")

    def send(self, alerts: list[StoredAlert]) -> None:
        alerts = alert_text.still_true(alerts)
        is_good_news = all(alert["event"] == "recovered" for alert in alerts)
        self._notify(alert_text.title(alerts), alert_text.body(alerts), "success" if is_good_news else "failure")

    def send_test(self) -> None:
        self._notify("feedkit: a test", TEST_MESSAGE, "info")

    def problem(self) -> ConfigError | None:
        try:
            with self._service():
                return None
        except ConfigError as error:
            return error.replace(finding=f"{self.name}: {error.finding}")

    def _notify(self, title: str, body: str, kind: str) -> None:
        with self._service() as service:
            if not service.notify(body, title, kind, body_format="text", interpret_escapes=False):
                raise SourceUnavailable(
                    "it could not be reached, or refused", advice="`apprise -vv -b test URL` tells why"
                )

    @contextmanager
    def _service(self) -> Iterator[Any]:
        import apprise

        for name in "apprise", "urllib3.connectionpool":
            logging.getLogger(name).addFilter(_is_of_other_code)
        token = _using_apprise.set(True)
        try:
            service = apprise.Apprise(asset=apprise.AppriseAsset(async_mode=False))
            if not service.add([self._url]):
                raise ConfigError("Apprise does not know this kind of address, or it lacks a part")
            yield service
        finally:
            _using_apprise.reset(token)


_using_apprise = ContextVar("using_apprise", default=False)  # Apprise copies the context to its threads


def _is_of_other_code(record: logging.LogRecord) -> bool:
    """The logs of Apprise and urllib3 quote addresses, which hold tokens, and servers' answers."""
    return not _using_apprise.get()


def alert_receivers(alerts: object, base: Path) -> tuple[AlertReceiver, ...]:
    """For the manager's argument: an address, a secret that holds one, a callable, or a list of those."""
    given = [] if alerts is None else alerts if isinstance(alerts, list | tuple) else [alerts]
    if sum(map(callable, given)) > 1:
        raise ConfigError("alerts takes only one callable")
    receivers: dict[bytes, AlertReceiver] = {}
    for number, one in enumerate(given, 1):
        if not isinstance(one, AlertReceiver):
            one = AlertFunction(one) if callable(one) else _address(services.text("alerts", one, base), number)
        receivers.setdefault(one.identity, one)
    return tuple(receivers.values())


def _address(url: str, number: int) -> AppriseAddress:
    if not url.strip():  # an unset variable in a deploy script must not switch alerts off
        raise ConfigError("alerts has an empty address")
    if not importlib.util.find_spec("apprise"):
        raise missing_extra("`alerts`", "alerts")
    return AppriseAddress(url.strip(), number)
