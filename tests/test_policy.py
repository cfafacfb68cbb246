"""Properties of the pure rules."""

from hypothesis import given
from hypothesis import strategies as st

from feedkit import SourceUnavailable, policy
from feedkit.feed_state import Content, Feed, SourceCheck, Version

TIMES = st.integers(0, 200)
SPANS = st.floats(0, 10**7)
CHECKS = st.builds(
    SourceCheck,
    fingerprint=st.sampled_from("ab"),
    version=st.integers(0, 2),
    checked_at=TIMES,
    transferred_at=TIMES,
    failure=st.sampled_from([None, {"state": "failed"}]),
    failed_at=TIMES,
    retry_at=TIMES,
)


@given(CHECKS, st.booleans(), st.booleans(), TIMES, TIMES)
def test_the_order_is_running_forced_back_off_cooldown_due(check, running, force, cooldown, now):
    reasons = [
        ("running", running),
        ("due", force),
        ("backoff", check.failure and now in range(check.failed_at, check.retry_at)),
        ("cooldown", check.version and now in range(check.checked_at, check.checked_at + cooldown)),
        ("due", True),
    ]
    expected = next(verdict for verdict, applies in reasons if applies)
    assert policy.decide(check, running=running, force=force, due_at=check.checked_at + cooldown, now=now) == expected


@given(CHECKS, st.booleans(), TIMES)
def test_a_record_serves_a_cooldown_only_for_its_settings_and_the_newest_version_on_disk(check, on_disk, now):
    feed = Feed("acme", Version(2, 0, Content("", 0, 0)), check)
    valid = policy.valid_check(feed, "a", on_disk)
    if policy.decide(valid, running=False, force=False, due_at=1000, now=now) == "cooldown":
        assert (check.fingerprint, check.version, on_disk) == ("a", 2, True)
    assert valid in (check, SourceCheck("a"))


@given(st.integers(1, 10**6), SPANS, SPANS)
def test_the_back_off_grows_within_its_bounds(failures, cooldown, retry_after):
    wait, own = policy.backoff(failures, cooldown, retry_after), policy.backoff(failures, cooldown, 0)
    assert min(cooldown, 60) <= own <= max(cooldown, 3600)
    assert own <= policy.backoff(failures + 1, cooldown, 0) <= 2 * own
    assert wait == max(own, min(retry_after, 86400))
    assert policy.backoff(1, cooldown, 0) == min(cooldown, 60)
    assert policy.backoff(failures, 0, 0) == 0


REAL_RETRY_WAIT = policy.retry_wait  # a fixture shortens it


@given(st.booleans(), st.floats(0, 60), st.integers(0, 10**6), st.floats(0, 1))
def test_retry_waits_are_short_and_at_least_what_the_server_asked(transient, asked, used, jitter):
    wait = REAL_RETRY_WAIT(SourceUnavailable("", transient=transient, retry_after=asked), used, jitter)
    if transient and asked <= 30:
        assert max(asked, 0.25) <= wait <= 30
    else:
        assert wait is None
