"""Decides whether a call needs a download. It changes nothing, so commits and callers' threads can both run it."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

import attrs

from feedkit import policy
from feedkit.cache.catalog.feeds import Catalog
from feedkit.cache.files.objects import Objects
from feedkit.errors import FeedPaused
from feedkit.feed_state import Baseline, Claim, Content, Feed, Held, Outcome, SourceCheck, Version
from feedkit.records.settings import NONE_SET, RECORD_KEYS, RecordSettings
from feedkit.settings.feed import Settings


@attrs.frozen
class FetchSpec:
    """What a caller asks for."""

    feed_id: str
    settings: Settings
    force: bool = False
    uri: str | None = None  # as the caller gave it; `settings.location` already is this address
    repair: bool = False  # the caller found the newest version damaged
    targets: Mapping[bytes, str] = {}  # who gets a message at the end: a receiver's identity -> the occasion
    # If another server worker carries the download on: the occasion on which that one's callback is to be called.
    # Empty if only this process can run the download.
    callback_occasion: str = ""


@attrs.define
class Decision:
    """The verdict on a FetchSpec, with the facts that are needed to act on it."""

    spec: FetchSpec
    verdict: policy.Verdict
    newest: Version | None
    last_check: SourceCheck  # if due, it has its notes, and other validators only if they can be trusted
    claim: Claim | None = None  # if running. If due, `Transitions.begin` sets it.
    joinable: bool = False  # if running: that download would give this caller the right bytes
    outcome: Outcome | None = None  # if in cooldown or back-off, or paused: the answer
    last_download_id: str = ""
    baseline: Baseline | None = None  # if due: what the checks compare the download with
    held: Held | None = None  # if due: a held download whose validators are to be sent in place of the check's
    rolled_back: tuple[Content, ...] = ()  # if due: what is to be held if it comes again
    record_settings: RecordSettings = NONE_SET  # if due: what the checks read the records by


def decide(catalog: Catalog, objects: Objects, spec: FetchSpec) -> Decision:
    """Raises CacheError if the feed's row is damaged, and FeedPaused if it is paused and has no answer for the call."""
    feed, settings, now = catalog.sound_feed(spec.feed_id), spec.settings, catalog.now
    last_download_id = feed.last["download_id"] if feed.last else ""
    if feed.paused:
        outcome = _answer_while_paused(feed, spec, last_download_id)
        return Decision(spec, "paused", feed.newest, feed.check, outcome=outcome, last_download_id=last_download_id)

    fingerprint, running = catalog.fingerprint(settings.identity()), catalog.is_live(feed.claim)
    check = policy.valid_check(feed, fingerprint, on_disk=not spec.repair)
    due_at = policy.due_at(check, settings)
    verdict_on = partial(policy.decide, running=running, force=spec.force, due_at=due_at, now=now)
    if verdict_on(check) in ("cooldown", "backoff"):  # otherwise the worker looks at the file
        check = policy.valid_check(feed, fingerprint, newest_is_usable(objects, feed, spec))
    verdict = verdict_on(check)

    if verdict in ("cooldown", "backoff"):
        if verdict == "backoff":
            outcome = policy.stored_failure(check, now)
        else:
            assert feed.newest
            outcome = policy.outcome(feed.feed_id, check, feed.newest, settings, changed=False)
        return Decision(spec, verdict, feed.newest, check, outcome=outcome, last_download_id=last_download_id)

    claim = feed.claim if running else None
    joinable = claim is not None and claim.fingerprint == fingerprint and (claim.forced or not spec.force)
    trusts = partial(policy.trusts_validators, force=spec.force, revalidate_after=settings.revalidate_after, now=now)
    if not trusts(check.transferred_at):
        check = SourceCheck(fingerprint, validators=check.notes)
    held = feed.held
    if held and not (held.validators and held.fingerprint == fingerprint and trusts(held.transferred_at)):
        held = None
    reads_by = record_settings(feed, settings)
    if held and held.judged_by != judged_by(catalog, reads_by):
        held = None  # another key, say, may lift the hold
    return Decision(
        spec,
        verdict,
        feed.newest,
        check,
        claim,
        joinable,
        baseline=baseline_for(catalog, feed, settings),
        held=held,
        rolled_back=feed.rolled_back,
        record_settings=reads_by,
    )


def _answer_while_paused(feed: Feed, spec: FetchSpec, last_download_id: str) -> Outcome:
    """The newest version, whatever the settings and however old it is: an operator has chosen to stay with it."""
    if spec.uri is not None:
        problem = "`uri` can't be fetched"
    elif not feed.newest:
        problem = "nothing is stored for it"
    elif spec.repair:
        problem = "its newest version is damaged on disk"
    else:
        download_id, date = feed.check.download_id or last_download_id, max(feed.check.checked_at, feed.newest.date)
        return Outcome.finished(feed.feed_id, download_id, date, feed.newest, changed=False)
    raise FeedPaused(f"it is paused, and {problem}", feed.feed_id, advice="`resume` it first")


def row_is_outdated(feed: Feed, decision: Decision) -> bool:
    """Whether a call that needs no download should still update the feed's row, as `Transitions.begin` does."""
    settings = decision.spec.settings
    if not settings.configured:
        return False
    if feed.record_settings != record_settings(feed, settings):
        return True
    has_new_schedule = settings.schedule and feed.due_at != policy.due_at(decision.last_check, settings)
    return not feed.paused and bool(feed.could_not_start or has_new_schedule)


def record_settings(feed: Feed, settings: Settings) -> RecordSettings:
    """What to store for readers, and what the checks read by. A caller that leaves a setting out does not remove it."""
    if feed.newest and not settings.configured:  # a call with only `uri=` knows nothing of a stored feed
        return feed.record_settings
    given = {
        key: value
        for key in RECORD_KEYS
        if (value := getattr(settings, key)) is not None or key in settings.switched_off
    }
    return attrs.evolve(feed.record_settings, **given) if given else feed.record_settings


def newest_from_same_settings(catalog: Catalog, spec: FetchSpec) -> Version | None:
    """The feed's newest version, if the last successful check had the settings of `spec` and gave that version."""
    feed = catalog.feed(spec.feed_id)
    check = policy.valid_check(feed, catalog.fingerprint(spec.settings.identity()), on_disk=True)
    return feed.newest if check.version else None


def newest_is_usable(objects: Objects, feed: Feed, spec: FetchSpec) -> bool:
    return feed.newest is not None and not spec.repair and objects.present(feed.newest.content)


def baseline_for(catalog: Catalog, feed: Feed, settings: Settings) -> Baseline | None:
    """What a download with these settings is compared with."""
    is_same_part = feed.baseline and feed.baseline.part in ("", part_fingerprint(catalog, feed, settings))
    return feed.baseline if is_same_part else None


def part_fingerprint(catalog: Catalog, feed: Feed, settings: Settings) -> str:
    """Tells which part of the source's file the feed is. Downloads of another part are not compared with it."""
    records = record_settings(feed, settings).records or settings.page_records
    return catalog.fingerprint(ascii((settings.member, settings.unpack, records)).encode())


def judged_by(catalog: Catalog, settings: RecordSettings) -> str:
    return "" if settings == NONE_SET else catalog.fingerprint(ascii(attrs.astuple(settings)).encode())
