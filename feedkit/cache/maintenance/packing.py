"""Packs the older versions of the feeds that are queued. A manager's packing thread runs it, or the caller of `pack`.

The version before the newest is packed whole, and each earlier one as a patch against the next. So the oldest version
is nobody's base, and damage to the newest costs no other. A round takes some feeds, and has three steps:

1. Plan, in a transaction. Each patch's base is recorded, so that it is kept from before the patch appears.
2. Write the packed files into `work/`, and read them back. No lock is held.
3. Place them, in a transaction, unless something has changed meanwhile. The plain files go to the trash.

After a kill at any point each object is readable, and the next round takes the feed again.
"""

from __future__ import annotations

import itertools
import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from functools import partial

import attrs

from feedkit._util.threads import Checkpoint
from feedkit.cache import retention
from feedkit.cache.catalog.feeds import Catalog
from feedkit.cache.catalog.packs import ONLY_PLAIN, Pack, QueuedFeed
from feedkit.cache.db.base import LONGEST_LOCK_WAIT, parts
from feedkit.cache.files import folder
from feedkit.cache.files.chains import ChainReader, Unusable
from feedkit.cache.files.objects import Objects
from feedkit.cache.maintenance import integrity
from feedkit.cache.store import Store
from feedkit.cache.transitions import Transitions
from feedkit.feed_state import Content, Version
from feedkit.status import PackReport

# Opening the oldest version of a chain unpacks all of it, at about 1 GB/s. Each chain begins with a whole file.
CHAIN_BYTES, SHORTEST_CHAIN, LONGEST_CHAIN = 1 << 30, 8, 250
ROUND_VERSIONS, ROUND_BYTES = 200, 1 << 30  # after which a round takes no more

Progress = Callable[[int, int], object]

log = logging.getLogger("feedkit")


@attrs.define
class _Step:
    """One packed file to write."""

    content: Content
    base: Content | None
    before: Pack
    only_if_damaged: bool = False  # it has a packed file, but its plain one may have come to repair that
    draft: str = ""  # its path in `work/`, once it has been read back

    @property
    def base_name(self) -> str | None:
        return self.base.name if self.base else None


@attrs.define
class _Plan:
    feed_id: str
    steps: list[_Step]  # each base comes before its patch
    versions: list[Version]  # that were looked at
    rest: QueuedFeed | None  # what a later round is to do
    follows_publish: bool


def pack_all(store: Store, progress: Progress) -> PackReport:
    """For `FeedCache.pack`."""

    def queue(feed_ids: list[str], changes: Transitions) -> None:
        for feed_id in feed_ids:
            changes.catalog.packs.queue(feed_id, 1)

    done = 0

    def count_done(versions: int) -> None:
        nonlocal done
        done = min(total, done + versions)
        progress(done, total)

    integrity.require_cache(store)
    before = store.write(lambda changes: changes.catalog.usage().all_bytes)
    total = store.read(Catalog.count_versions)
    for page in parts(store.read(Catalog.feed_ids), 1000):
        store.write(partial(queue, list(page)))
    pack_queued(store, on_round=count_done)
    count_done(total)
    return {"bytes_before": before, "bytes_after": store.read(Catalog.usage).all_bytes}


def pack_queued(
    store: Store,
    budget: int | None = None,
    checkpoint: Checkpoint = lambda: None,
    wait: float = LONGEST_LOCK_WAIT,
    on_round: Callable[[int], None] = lambda versions: None,
) -> None:
    """Pack until no free feed is queued. Raises CacheError. `wait` is for the write lock."""

    def has_work() -> bool:
        return bool(store.read(lambda catalog: catalog.packs.free_feeds(catalog.alive, "", 1)))

    if not has_work():
        return
    failed: set[Content] = set()  # these are not tried again, so that the loop ends
    try:
        with store.as_owner() as lock:
            last_id, paths = "", (f"{store.folder.work}/{lock.owner}.{number}" for number in itertools.count())
            while has_work():
                checkpoint()
                lock.keep_alive()  # this takes it again after a restart of PostgreSQL
                plans = store.write(partial(_plan_round, lock.owner, last_id, failed), wait=wait)
                last_id = plans[-1].feed_id if plans else ""  # so that the feeds take turns
                with ExitStack() as drafts:
                    _write_round(store.objects, plans, failed, paths, drafts, checkpoint)
                    store.write(partial(_place_round, lock.owner, plans, failed, budget), wait=wait)
                store.clean_up([], wait)
                on_round(sum(len(plan.versions) for plan in plans))
    except OSError as error:
        raise store.folder.error(error) from error


# Step 1


def _plan_round(owner: str, after: str, failed: set[Content], changes: Transitions) -> list[_Plan]:
    catalog, plans, planned = changes.catalog, [], set[str]()
    count = size = 0
    following = partial(catalog.packs.free_feeds, catalog.alive, most=ROUND_VERSIONS // 3)
    for entry in following(after) or following(""):
        catalog.packs.take(entry, owner)
        plans.append(plan := _plan_feed(catalog, changes.objects, entry, failed, planned))
        count, size = count + len(plan.versions), size + sum(step.content.size for step in plan.steps)
        if count >= ROUND_VERSIONS or size >= ROUND_BYTES:
            break
    return plans


def _plan_feed(catalog: Catalog, objects: Objects, entry: QueuedFeed, failed: set[Content], planned: set[str]) -> _Plan:
    """`planned` has the objects that have a step in this round."""
    found = catalog.versions_from(entry.feed_id, entry.from_number - 1, ROUND_VERSIONS + 1)
    totals = itertools.accumulate(version.content.size for version in found)
    versions = found[: min(ROUND_VERSIONS, max(3, sum(total <= ROUND_BYTES for total in totals)))]
    rest = None
    if len(found) > len(versions):
        waiting = max(0, entry.bytes - sum(version.content.size for version in versions[1:]))
        rest = entry._replace(from_number=versions[-1].number + 1, bytes=waiting)

    newest = catalog.feed(entry.feed_id).versions
    usable = [version for version in versions if version.content not in failed]
    steps = [step for step in _steps(catalog, objects, usable, newest) if step.content.name not in planned]
    for step in steps:
        planned.add(step.content.name)
        catalog.set_pack(step.content.name, attrs.evolve(step.before, next_base=step.base_name))
    return _Plan(entry.feed_id, steps[::-1], versions, rest, follows_publish=entry.bytes > 0)


def _steps(catalog: Catalog, objects: Objects, versions: list[Version], newest: int) -> Iterator[_Step]:
    """For these versions, oldest first. A content that comes twice counts at its later place."""
    last_places = {version.content: version.number for version in versions if version.number != newest}
    older = sorted(last_places, key=last_places.__getitem__)
    numbers = {version.number for version in versions}
    packs = {version.content: update_row_from_files(catalog, objects, version.content.name) for version in versions}
    # These need a new packed file. A patch must not keep a pruned version on disk.
    due = {content for content, pack in packs.items() if pack.base and not catalog.in_use(pack.base)}
    yield from (_Step(content, None, packs[content]) for content in due.difference(older))
    # One that is also a newest version keeps its plain file. It is packed too, as that file may get damaged.
    with_plain = {content for content in older if packs[content].has_plain}
    with_both = {content for content in with_plain if packs[content].size and catalog.needs_plain(content.name)}
    due |= with_plain - with_both
    good_patches = {content for content in older if packs[content].base and content not in due}

    chain_length = 0
    for content, following in itertools.zip_longest(older, older[1:]):
        # Before a gap, the version is kept for a reader, and the following one is the next to be pruned.
        base = (
            following if last_places[content] + 1 in numbers and good_patches.isdisjoint({content, following}) else None
        )
        if base:
            most = max(SHORTEST_CHAIN, min(LONGEST_CHAIN, CHAIN_BYTES // (content.size + 1)))
            chain_length = 1 + max(chain_length, catalog.packs.longest_chain_below(content.name, most))
            base = base if chain_length < most else None
        if not base:
            chain_length = 0
        if base or content in due or content in with_both:
            yield _Step(content, base, packs[content], only_if_damaged=not (base or content in due))


def update_row_from_files(catalog: Catalog, objects: Objects, name: str) -> Pack:
    """After a kill, an object's packed file may be a step ahead of its row. After damage, it may be gone."""
    recorded, file = catalog.packs.get(name) or ONLY_PLAIN, objects.packed_file(name)
    has_plain = (recorded.has_plain or not file) and bool(objects.plain_stamp(name))
    pack = Pack(file.size if file else 0, file.base if file else None, recorded.next_base, has_plain)
    if pack != recorded:
        catalog.set_pack(name, pack)
    return pack


# Step 2


def _write_round(
    objects: Objects,
    plans: list[_Plan],
    failed: set[Content],
    paths: Iterator[str],
    drafts: ExitStack,
    checkpoint: Checkpoint,
) -> None:
    with closing(objects.chain_reader(checkpoint, for_writer=True)) as chains:
        for step in (step for plan in plans for step in plan.steps):
            drafts.callback(_discard, path := next(paths))
            step.base = None if step.base in failed else step.base
            _write(objects, chains, step, path)
            if not (step.draft or step.only_if_damaged):
                failed.add(step.content)


def _write(objects: Objects, chains: ChainReader, step: _Step, path: str) -> None:
    """A version that can't be read is left as it is. If only its base can't, it is packed whole."""
    content, checkpoint = step.content, chains.checkpoint
    if step.only_if_damaged:
        with suppress(Unusable), chains.unpack(content.name, content):
            return
    with ExitStack() as files:
        base = None
        if step.base:
            with suppress(Unusable):
                base = step.base.name, files.enter_context(objects.open_verified(step.base, chains)).fileno()
        step.base = step.base if base else None
        try:
            source = files.enter_context(objects.open_verified(content, chains))
        except Unusable as error:
            log.debug("a version was not packed, as it has been pruned or is damaged: %s", error)
            return
        if objects.write_packed(path, content, source.fileno(), base, checkpoint, md5=step.before.has_plain):
            step.draft = path
        else:
            log.warning("objects/%s stays as it is, since its packed form did not read back; run `check`", content.name)


def _discard(path: str) -> None:
    with suppress(OSError):  # it is cleaned up once its owner has gone
        folder.remove(path)


# Step 3


def _place_round(
    owner: str, plans: list[_Plan], failed: set[Content], budget: int | None, changes: Transitions
) -> None:
    catalog = changes.catalog
    catalog.load(plan.feed_id for plan in plans)
    for plan in plans:
        for step in plan.steps:
            if not _place(changes, step) and step.base:
                failed.add(step.base)  # so that the next round packs it whole
                catalog.packs.queue_users([step.content.name])
        catalog.packs.release(plan.feed_id, owner)
        if plan.rest:
            catalog.packs.queue(plan.feed_id, plan.rest.from_number, plan.rest.bytes)
    for plan in plans:
        retention.prune_by_size(catalog, catalog.feed(plan.feed_id))
    # Any round can add bytes, as when a patch is packed whole. But while feeds are queued, packing may yet free enough.
    if any(plan.follows_publish for plan in plans) or catalog.packs.is_queue_empty():
        retention.make_room(catalog, budget)


def _place(changes: Transitions, step: _Step) -> bool:
    """False if its draft is a patch that can't be used."""
    catalog, objects = changes.catalog, changes.objects
    name, base = step.content.name, step.base_name
    if not (pack := catalog.packs.get(name)):  # it has been pruned, or is a feed's newest version again
        return True
    # Another owner may have planned another base. And a base that needs this very object would close a circle.
    is_safe = not base or (pack.next_base == base and objects.has_packed_file(base) and name not in objects.chain(base))
    if step.draft and is_safe:
        objects.place_packed(step.draft, name)
        changes.placed_a_file = True
        file = objects.packed_file(name)
        assert file
        drops_plain = step.before.has_plain and not catalog.needs_plain(name)
        catalog.set_pack(name, Pack(file.size, base, None, pack.has_plain and not drops_plain))
        catalog.trash([name] if drops_plain else [])
    else:
        catalog.set_pack(name, attrs.evolve(update_row_from_files(catalog, objects, name), next_base=None))
    return is_safe or not step.draft
