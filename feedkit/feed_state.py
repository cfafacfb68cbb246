"""What the catalog knows about a feed. Times are Unix seconds. docs/cache-format.md describes each field."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import attrs

if TYPE_CHECKING:
    from feedkit.status import Failed, Final


@attrs.frozen(slots=False)
class Content:
    """A stored file. `name` is its MD5, with a suffix if other bytes had that MD5 first."""

    name: str
    size: int
    crc: int

    @property
    def checksum(self) -> str:
        return self.name[:32]


@attrs.frozen(slots=False)
class Version:
    number: int
    date: float
    content: Content


@attrs.frozen(slots=False)
class Check:
    """The last look at the source with one set of settings: its last success, and the failures since."""

    fingerprint: str = ""
    version: int = 0
    download_id: str = ""
    checked_at: float = 0
    transferred_at: float = 0
    validators: Mapping[str, str] = {}
    stamp: str = ""  # of the version's file when it was last found sound
    failure: Failed | None = None
    failures: int = 0
    failed_at: float = 0
    retry_at: float = 0


@attrs.frozen(slots=False)
class Claim:
    """The right to download a feed. It lasts while its owner, or its runner, is alive."""

    download_id: str
    owner: str
    fingerprint: str
    forced: bool
    started_at: float
    host: str
    targets: Mapping[str, str]  # who gets a message at the end: key -> occasion
    remote: bool = False  # it runs on a Celery worker
    runner: str = ""  # that worker's manager, once it has begun
    wanted: bool = False  # a blocking call in another manager waits for it
    queued: bool = True
    bytes: int = 0
    size: int | None = None


@attrs.frozen(slots=False)
class Held:
    """A shrunken download that waits for `accept`."""

    content: Content
    fingerprint: str


@attrs.define
class Feed:
    feed_id: str
    newest: Version | None = None
    check: Check = Check()
    claim: Claim | None = None
    held: Held | None = None
    last: Final | None = None  # how the last download ended
    keep: int | None = None  # the `history` of the last caller that had config for the feed
    versions: int = 0  # ever published, so that no id is reused
    attempts: int = 0
    streak: int = 0  # failed downloads in a row

    @property
    def stored(self) -> bool:
        return bool(self.last or self.claim)
