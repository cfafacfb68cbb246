"""What one attempt sent and received, kept for `probe`. Only a probe's Job has a Transcript.

The attempt's thread writes it, and the caller's thread reads it afterwards. It holds secrets, so it is never shown
as it is.
"""

from __future__ import annotations

from collections.abc import Iterable

import attrs

MOST_BYTES = 1 << 16  # far more than is shown, so that a secret which begins in the shown part is seen whole


@attrs.define(repr=False)
class Transcript:
    paths: list[str] = attrs.Factory(list)  # with their queries, of every request; redirects and dates add some
    headers: list[tuple[str, str]] = attrs.Factory(list)  # of every request, so with tokens and cookies
    secrets: set[str] = attrs.Factory(set)  # that were sent, and are in neither those nor the settings
    body: bytes = b""  # the start of the latest answer, as it came
    coding: str = ""  # of `body`, as in SourceReply
    charset: str | None = None  # that a refusal names for its `body`
    ftp_reply: str = ""  # the latest, if it is a refusal
    members: dict[str, int] = attrs.Factory(dict)  # the sizes of an archive's files, by name

    def note_request(self, path: str, headers: Iterable[tuple[str, str | bytes]] = ()) -> None:
        self.paths.append(path)
        self.headers += [(name, text if isinstance(text, str) else text.decode("latin-1")) for name, text in headers]

    def begin_answer(self, coding: str = "", charset: str | None = None) -> None:
        self.body, self.coding, self.charset = b"", coding, charset

    def add(self, piece: bytes) -> None:
        self.body += piece[: MOST_BYTES - len(self.body)]

    def note_members(self, members: dict[str, int]) -> None:
        """Of nested archives, which are noted from the inside out, keep the innermost that offers a choice."""
        if members and len(self.members) < 2 and len(members) > len(self.members):
            self.members = members
