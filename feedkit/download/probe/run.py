"""Runs a download's attempts in a temporary folder, and describes the outcome. It only reads the cache.

`probe` runs on the caller's thread. The attempts run on a thread of their own, so that the deadline and Ctrl-C end the
call even while a name is being looked up or `validate` hangs.
"""

from __future__ import annotations

import itertools
import random
import tempfile
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

import attrs

from feedkit import policy
from feedkit._util.future import InterruptSafeFuture
from feedkit._util.threads import daemon_thread
from feedkit.cache.catalog.feeds import Catalog
from feedkit.cache.decisions import Decision, FetchSpec, baseline_for, record_settings
from feedkit.cache.files.folder import Folder
from feedkit.cache.files.objects import Objects
from feedkit.cache.store import Store
from feedkit.cache.versions.streams import usual_envelope
from feedkit.checks.judge import Judge, refusal_for
from feedkit.download.attempt import DownloadAttempt
from feedkit.download.job import Job
from feedkit.download.masking import masker_for_names, with_masked_quotes
from feedkit.download.probe.head import head, start_of_answer
from feedkit.download.probe.likely_link import with_likely_link
from feedkit.download.secrets import Secrets
from feedkit.download.sources.http.client import Connections
from feedkit.download.transcript import MOST_BYTES, Transcript
from feedkit.errors import CacheError, FeedError, SourceUnavailable, UntrustedSource, problem_text
from feedkit.feed_state import Baseline, Content, Feed, SourceCheck
from feedkit.records.description import Description, describe
from feedkit.records.limits import PastLimit
from feedkit.records.settings import NONE_SET, KeySetting, RecordSettings
from feedkit.records.text import FeedFile
from feedkit.settings.feed import Settings
from feedkit.status import ProbeResult
from feedkit.unpack.whole_archives import sizes_of_files

MOST_MEMBERS = 1000
LONGEST_NAME = 1000  # of a field or a member
STOP_SECONDS = 1  # how long a stopped attempt gets to remove its files
WOULD_BE_HELD = "a download would be held for `accept`"


@attrs.define(repr=False)
class ProbeReport:
    """All that a probe found out. `result` is the part that the public call returns."""

    feed_id: str
    settings: Settings | None = None  # None if the config server did not give them
    record_settings: RecordSettings = NONE_SET  # with those that are stored for the feed
    transcript: Transcript = attrs.Factory(Transcript)
    error: FeedError | None = None
    moved_to: str | None = None
    # These are set if a whole file arrived, also one that a check then refused.
    content: Content | None = None
    start: bytes = b""
    description: Description | None = None

    def result(self) -> ProbeResult:
        settings, transcript, error, content = self.settings, self.transcript, self.error, self.content
        found = self.description or Description(format="opaque", extension="")
        in_content, in_file_names, shown = set[str](), set[str](), ""
        if settings:
            secrets = Secrets(settings, transcript)
            in_content, in_file_names = secrets.in_content(found.fields), secrets.in_file_names()
            start = self.start if content else start_of_answer(transcript, settings)
            shown = head(start, found.encoding or transcript.charset or settings.encoding, in_content)
        fields = _masked_names(found.fields, in_content)  # an error text may have been read as a table's header
        members = _masked_names(itertools.islice(transcript.members, MOST_MEMBERS), in_file_names)
        problem = with_masked_quotes(error, in_content if content else in_file_names).fields() if error else None
        return {
            "ok": error is None,
            "error_code": error.code if error else None,
            "error_message": f"feed {self.feed_id!r}: {problem_text(problem, WOULD_BE_HELD)}" if problem else None,
            "error": problem,
            "size": content.size if content else None,
            "checksum": content.checksum if content else None,
            "members": members,
            "format": found.format if self.description else None,
            "records": found.records,
            "fields": fields,
            "key": _unless_secret(found.key, in_content),
            "left_out": found.left_out.count,
            "left_out_line": found.left_out.line,
            "unread_lists": _masked_names(found.unread_lists, in_content),
            "encoding": found.encoding,
            "head": shown,
            "moved": bool(self.moved_to),
            "moved_to": self.moved_to or None,
        }


def _unless_secret(key: KeySetting | None, secrets: set[str]) -> str | list[str] | None:
    parts = [key] if isinstance(key, str) else list(key or ())
    return None if not key or _masked_names(parts, secrets) != parts else key if isinstance(key, str) else parts


def _masked_names(names: Iterable[str], secrets: set[str]) -> list[str]:
    masker = masker_for_names(secrets)
    return [masker.masked(name[: 2 * LONGEST_NAME], LONGEST_NAME) for name in names]


def probe(store: Store, feed_id: str, get_settings: Callable[[], Settings]) -> ProbeReport:
    """Raises only for a bad config. What `get_settings` raises about the config server is a finding."""
    try:
        settings = get_settings()
    except (SourceUnavailable, UntrustedSource) as error:
        return ProbeReport(feed_id, error=error)
    decision = _decision(store, FetchSpec(feed_id, settings, force=True))
    with tempfile.TemporaryDirectory(prefix="feedkit-probe-", ignore_cleanup_errors=True) as path:
        folder = Folder(path)
        folder.prepare()
        folder.objects = store.folder.objects  # an attempt only reads these, to compare the download with them
        return _Probe(decision, Objects(folder)).run()


def _decision(store: Store, spec: FetchSpec) -> Decision:
    """A forced download's view of the feed, whether or not it is paused or running."""

    def decision_for(feed: Feed, baseline: Baseline | None) -> Decision:
        check, reads_by = SourceCheck(validators=feed.check.notes), record_settings(feed, spec.settings)
        return Decision(
            spec, "due", feed.newest, check, baseline=baseline, rolled_back=feed.rolled_back, record_settings=reads_by
        )

    def read(catalog: Catalog) -> Decision:
        feed = catalog.sound_feed(spec.feed_id)
        return decision_for(feed, baseline_for(catalog, feed, spec.settings))

    with suppress(CacheError):  # a source can be tried without the cache
        return store.read(read)
    return decision_for(Feed(spec.feed_id), None)


class _Probe:
    def __init__(self, decision: Decision, objects: Objects) -> None:
        self._decision, self._objects, self._settings = decision, objects, decision.spec.settings
        self._job = Job(self._settings.retries)
        self._connections = Connections()
        self._give_up_at = time.monotonic() + self._settings.deadline
        self._stopped = threading.Event()
        self._findings = ProbeReport(decision.spec.feed_id, self._settings, decision.record_settings)

    def run(self) -> ProbeReport:
        ended = InterruptSafeFuture[None]()

        def work() -> None:
            try:
                self._attempt_with_retries()
            except BaseException as error:
                ended.set_exception(error)
            else:
                ended.set_result(None)
            finally:  # only this thread uses them, and it may outlive the call
                self._connections.close()

        thread = daemon_thread(work, "probe")
        try:
            thread.start()
            thread.join(self._settings.deadline)
            if ended.done():
                ended.result()
                return self._findings
            return attrs.evolve(self._findings, error=policy.past_deadline(self._settings))
        finally:
            self._job.stop()
            self._stopped.set()
            if thread.is_alive():
                thread.join(STOP_SECONDS)

    def _attempt_with_retries(self) -> None:
        job = self._job
        while error := self._attempt():
            wait = policy.retry_wait(error, job.retries_used, random.random())
            if wait is None or not job.has_retry_left() or time.monotonic() + wait > self._give_up_at:
                return
            job.retries += 1
            if self._stopped.wait(wait):
                return

    def _attempt(self) -> FeedError | None:
        job = self._job
        self._findings = findings = ProbeReport(self._findings.feed_id, self._settings, self._decision.record_settings)
        job.transcript = findings.transcript
        attempt = DownloadAttempt(self._decision, job, self._objects, "probe", self._connections)
        try:
            result = attempt.run_and_keep_file()
            findings.error, findings.moved_to = result.error, result.moved_to
            if content := attempt.received:
                with attempt.open_received() as file:
                    findings.content, findings.start = content, file.read(MOST_BYTES)
                    checkpoint = job.raise_if_stopped
                    findings.transcript.note_members(sizes_of_files(file, checkpoint))  # with `unpack = false`
                    usual, received = usual_envelope(self._decision.baseline), FeedFile(file, checkpoint)
                    findings.description = describe(received, findings.record_settings, usual)
                    if result.error and result.error.setting == "allow_html" and not self._settings.link:
                        findings.error = with_likely_link(result.error, received, self._settings)
                    if not (result.error or result.staged):
                        findings.error = self._judge_unchanged(received, findings.description)
        except FeedError as error:
            findings.error = findings.error or error
        except OSError as error:
            findings.error = findings.error or self._objects.folder.error(error)
        finally:
            attempt.discard_staged()
        return findings.error

    def _judge_unchanged(self, file: FeedFile, found: Description) -> FeedError | None:
        """An attempt does not judge the newest version again. But whoever tries `require` or `key` wants to know."""
        judge = Judge(attrs.evolve(self._settings, strict=False), self._decision.record_settings)
        try:
            finding = judge.judge(file, None, None).finding
        except PastLimit as limit:
            return refusal_for(limit)
        if self._settings.strict and (found.key_problem or found.problem or found.needs_encoding):
            finding = finding or judge.cannot_be_imported(file)
        return finding.error if finding else None
