"""Finds the keys that sign a feed's requests to S3. Runs on a worker thread."""

from __future__ import annotations

import math
import threading
import time
from typing import Any

from feedkit.download.job import Job
from feedkit.errors import LoginFailed
from feedkit.settings.feed import Settings

KEEP_SECONDS = 60  # so that a sweep looks once, and changed keys still need no restart


class KeptKeys:
    """What AWS's usual search has found: in the environment, in ~/.aws, or as the role of this machine."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._found: Any = None
        self._found_at = -math.inf

    def keys_for(self, settings: Settings, job: Job) -> Any:
        """botocore's credentials, or None if the requests are to be unsigned, as for a public bucket."""
        from botocore.credentials import Credentials

        if settings.username and settings.password:
            return Credentials(settings.username, settings.password)
        if settings.username or settings.password:
            advice = "set `username` to the access key's id, and `password` to its secret"
            raise LoginFailed(f"{settings.location} needs both parts of a key", advice=advice, setting="username")
        if settings.from_untrusted_config:  # a merchant must not read what this machine may read
            return None
        with job.holding(self._lock, settings.timeout):
            return self._usual_keys()

    def _usual_keys(self) -> Any:
        from botocore.session import Session

        try:
            if time.monotonic() - self._found_at > KEEP_SECONDS:
                self._found, self._found_at = Session().get_credentials(), time.monotonic()
            return self._found and self._found.get_frozen_credentials()  # this renews a role's keys if they expire
        except Exception as error:  # its text may quote a file of keys
            finding = f"AWS's usual credentials cannot be used ({type(error).__name__})"
            advice = "check them with `aws sts get-caller-identity`, or set `username` and `password`"
            raise LoginFailed(finding, advice=advice, own_fault=True) from None
