"""Who hears of what: the manager's callback, the Dirigent, the message bus, and a call's own callback."""

from __future__ import annotations

from pathlib import Path

import attrs

from feedkit.cache.transitions import ON_ACK, ON_DOWNLOAD, ON_VERSION
from feedkit.engine.messages import Callback
from feedkit.notify.bus import Bus
from feedkit.notify.receiver import Receiver
from feedkit.notify.webhook import Webhook
from feedkit.settings.neighbours import neighbour


@attrs.frozen
class Audience:
    function: Callback | None
    hooks: tuple[Receiver, ...]
    bus: tuple[Receiver, ...]

    @classmethod
    def of(cls, callback: object, dirigent: object, messaging: object, base: Path) -> Audience:
        urls = {"callback": None if callable(callback) else callback, "dirigent": dirigent}
        hooks = tuple(Webhook(neighbour(name, url, base)) for name, url in urls.items() if url is not None)
        bus = () if messaging is None else (Bus(neighbour("messaging", messaging, base)),)
        return cls(callback if callable(callback) else None, hooks, bus)

    def replaced_by(self, callback: object) -> Audience:
        return attrs.evolve(Audience.of(callback, None, None, Path()), bus=self.bus)

    def targets(self, *, acknowledged: bool) -> dict[bytes, str]:
        hooks = {hook.identity: ON_ACK if acknowledged else ON_VERSION for hook in self.hooks}
        return hooks | {bus.identity: ON_DOWNLOAD for bus in self.bus}
