"""Makes `per_host` hold for all managers of a cache, without a commit. Only the actor's thread uses it.

A manager that uses a host has an empty file in `hosts/` for each of its slots. To take a slot, it creates the file
first and then counts: if there are too many, it removes its file again. Two managers may thus both step back, but
never both go on. Only the files of living owners count, so a slot ends when its process dies or is frozen.

A manager that finds no slot leaves a ticket there. A ticket counts as a taken slot for all who come later, so managers
take turns.
"""

from __future__ import annotations

import functools
import hashlib
import itertools
import math
import os
import time
from collections import defaultdict
from contextlib import suppress

import attrs

from feedkit.cache.files.folder import names
from feedkit.cache.owner import Owner
from feedkit.cache.store import Store

REUSE_SECONDS = 1.0  # for so long, a slot passes from one download to the next without a look at other managers
TICKET_SECONDS = 0.5  # a ticket is withdrawn if its manager has not asked for the host again within this time
SLOT, TICKET = "slot", "ticket"


@attrs.define(eq=False)
class HostFile:
    """A slot or a ticket."""

    owner: str
    host_key: str
    kind: str
    number: str  # for a ticket, the time at which it was made, padded with zeros so that the texts sort
    used_at: float = 0  # when a slot was last counted with the others, or when a ticket's manager last asked

    @property
    def name(self) -> str:
        return f"{self.owner}.{self.host_key}.{self.kind}.{self.number}"


class HostSlots:
    """Its methods raise CacheError."""

    def __init__(self, store: Store, owner: Owner, per_host: int) -> None:
        self._store, self._owner, self._per_host = store, owner, per_host
        self._numbers = itertools.count()
        # Both by host key.
        self._spare: defaultdict[str, list[HostFile]] = defaultdict(list)
        self._tickets: dict[str, HostFile] = {}

    def take(self, host: str, now: float) -> HostFile | None:
        """A slot of the host, or None. Then ask again soon, to keep this manager's turn."""
        key = _key(host)
        spare = self._spare[key]
        while spare:
            if now - spare[-1].used_at < REUSE_SECONDS:
                return spare.pop()
            # With a ticket, we would not count those who came later. It must be used up first, below.
            if key not in self._tickets and self._count_taken(key) <= self._per_host:
                spare[-1].used_at = now
                return spare.pop()
            self.remove(spare.pop())
        if ticket := self._tickets.get(key):
            ticket.used_at = now
            if self._count_taken(key) >= self._per_host:
                return None
        slot = self._create(key, SLOT, str(next(self._numbers)), now)
        spare.append(slot)  # so that it is removed if counting fails
        if self._count_taken(key) <= self._per_host:
            if ticket:
                self.remove(self._tickets.pop(key))
            return spare.pop()
        self.remove(spare.pop())
        if not ticket:
            self._tickets[key] = self._create(key, TICKET, f"{time.time_ns():020}", now)
        return None

    def give_back(self, slot: HostFile) -> None:
        """The next `take` for its host may have it. Otherwise `release_unused` removes it."""
        self._spare[slot.host_key].append(slot)

    def release_unused(self, now: float) -> None:
        while self._spare:
            for slot in self._spare.popitem()[1]:
                self.remove(slot)
        for key in [key for key, ticket in self._tickets.items() if now >= ticket.used_at + TICKET_SECONDS]:
            self.remove(self._tickets.pop(key))

    def next_expiry(self) -> float:
        """When `release_unused` may have a ticket to withdraw."""
        return min((ticket.used_at + TICKET_SECONDS for ticket in self._tickets.values()), default=math.inf)

    def revoke_if_surplus(self, slot: HostFile) -> bool:
        """Remove the slot if its host has more than `per_host`."""
        own_slots, others = self._own_count_and_other_files(slot.host_key)
        if surplus := own_slots + sum(file.kind == SLOT for file in others) > self._per_host:
            self.remove(slot)
        return surplus

    def wanted_by_others(self, host: str) -> bool:
        _, others = self._own_count_and_other_files(_key(host))
        return any(file.kind == TICKET for file in others)

    def _count_taken(self, key: str) -> int:
        """The host's slots, and the tickets of managers whose turn comes before ours."""
        own_ticket = self._tickets.get(key)

        def counts(file: HostFile) -> bool:
            return file.kind == SLOT or own_ticket is None or file.number < own_ticket.number

        own_slots, others = self._own_count_and_other_files(key)
        return own_slots + sum(map(counts, others))

    def _own_count_and_other_files(self, key: str) -> tuple[int, list[HostFile]]:
        """How many of the host's slots this manager has, and the slots and tickets of the other living managers."""
        try:
            found = [name for name in names(self._store.folder.hosts) if key in name]
        except OSError as error:
            raise self._store.folder.error(error) from error
        own_prefix, own_slot_prefix = f"{self._owner.name}.", f"{self._owner.name}.{key}.{SLOT}."
        parts = [name.split(".") for name in found if not name.startswith(own_prefix) and name.count(".") == 3]
        others = [HostFile(owner, key, kind, number) for owner, _, kind, number in parts]
        if others:
            others = self._store.read(lambda catalog: [file for file in others if catalog.alive(file.owner)])
        return sum(name.startswith(own_slot_prefix) for name in found), others

    def _create(self, key: str, kind: str, number: str, now: float) -> HostFile:
        file = HostFile(self._owner.name, key, kind, number, now)
        try:
            os.close(os.open(f"{self._store.folder.hosts}/{file.name}", os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o644))
        except OSError as error:
            raise self._store.folder.error(error) from error
        return file

    def remove(self, file: HostFile) -> None:
        with suppress(OSError):  # if it stays, it stops counting when this manager ends
            os.unlink(f"{self._store.folder.hosts}/{file.name}")


@functools.lru_cache(1024)
def _key(host: str) -> str:
    """A host's name may be too long for a file's, or hold a slash."""
    return hashlib.blake2b(host.encode(errors="replace"), digest_size=10).hexdigest()
