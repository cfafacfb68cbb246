"""Who hears of what: the manager's callback, the Dirigent, the message bus, alerts, and a call's own callback.

It runs on the caller's thread.
"""

from __future__ import annotations

from pathlib import Path

import attrs

from feedkit.cache.catalog.outbox import ON_ACK, ON_DOWNLOAD, ON_VERSION
from feedkit.notify.alerts import AlertReceiver, alert_receivers
from feedkit.notify.bus import Bus
from feedkit.notify.delivery import Receiver
from feedkit.settings.services import ServiceConfig, service_config
from feedkit.status import Callback


@attrs.frozen
class Subscribers:
    function: Callback | None
    webhooks: tuple[Receiver, ...]  # a callback URL and the Dirigent
    buses: tuple[Receiver, ...]  # none or one
    alerts: tuple[AlertReceiver, ...] = ()  # the catalog knows these, so a call need not name them

    @classmethod
    def of(cls, callback: object, dirigent: object, messaging: object, alerts: object, base: Path) -> Subscribers:
        urls = {"callback": None if callable(callback) else callback, "dirigent": dirigent}
        webhooks = tuple(_webhook(service_config(name, url, base)) for name, url in urls.items() if url is not None)
        buses = () if messaging is None else (Bus(service_config("messaging", messaging, base)),)
        return cls(callback if callable(callback) else None, webhooks, buses, alert_receivers(alerts, base))

    @property
    def receivers(self) -> tuple[Receiver, ...]:
        """Those that get their messages through the outbox."""
        return self.webhooks + self.buses + self.alerts

    def replaced_by(self, callback: object) -> Subscribers:
        """A call's own callback takes the place of the manager's and of the Dirigent. The bus hears of all."""
        return attrs.evolve(Subscribers.of(callback, None, None, None, Path()), buses=self.buses)

    def targets(self, *, acknowledged: bool) -> dict[bytes, str]:
        """Each receiver's identity, with the occasion on which it gets a message about this call."""
        webhooks = {webhook.identity: ON_ACK if acknowledged else ON_VERSION for webhook in self.webhooks}
        return webhooks | {bus.identity: ON_DOWNLOAD for bus in self.buses}


def _webhook(config: ServiceConfig) -> Receiver:
    from feedkit.notify.webhook import Webhook  # requests is slow to load

    return Webhook(config)
