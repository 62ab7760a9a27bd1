"""Gets a file id for each payload, uploading only what the account does not hold yet."""

import re
import time
from collections import deque
from collections.abc import Collection, Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from langchain_core.stores import BaseStore
from pydantic_core import from_json, to_json

from .._flow.jobs import Job, JobResult, Raised, Returned, RunningJobs, Start, WaitForAny
from .._flow.steps import Flow, Invoke
from .._request.media import Attachment
from .._support.reporting import logger, warn
from ..attachments._files import FilesApi, NewFile
from ..attachments._policy import AttachmentPolicy
from ..errors import (
    AttachmentWarning,
    DeepSeekError,
    NotFoundError,
    QuotaError,
    RequestTimeoutError,
)
from .payloads import Payload

FILENAME_PREFIX = "langchain-deepseek-messages-"
_OUR_FILENAME = re.compile(rf"{FILENAME_PREFIX}[0-9a-f]{{32}}\.[a-z]+")

_RECORD_VERSION = 1


class Uploader:
    """The uploads of one call. `ids` grows as they finish."""

    def __init__(self, api: FilesApi, policy: AttachmentPolicy) -> None:
        self.ids: dict[Payload, str] = {}
        self.failures: dict[Payload, BaseException] = {}
        self.needs_images = False
        """Whether images cannot go inline if their upload fails."""
        self._api = api
        self._policy = policy
        self._records = Records(api, policy)
        self._jobs = api.account.uploads
        self._stale: Collection[str] = ()
        self._made_room = False

    def recall(self, payloads: Collection[Payload], stale: Collection[str]) -> Flow[None]:
        """Look up the ids that earlier calls got. The stale ones are passed over from now on."""
        self._stale = stale
        self.ids = {
            payload: file_id for payload, file_id in self.ids.items() if file_id not in stale
        }
        self.ids |= yield from self._records.find([p for p in payloads if p not in self.ids], stale)

    def upload(self, wanted: Mapping[Payload, Attachment], seconds: float) -> Flow[None]:
        """Upload those that have no id, each within `seconds`, or raise the first failure."""
        started_at = time.monotonic()
        try:
            return (yield from self._upload_missing(wanted, seconds))
        except QuotaError as error:
            if error.status_code == 402 or self._made_room:  # 402 is about money, not storage
                raise
        # Calls that met the same full store share one cleanup, or they would delete ever more.
        self._made_room = True
        if self._api.account.storage_cleaned_at < started_at:
            yield from self._jobs.share("cleanup", seconds, self._make_room(seconds))
        yield from self._upload_missing(wanted, seconds)

    def _upload_missing(self, wanted: Mapping[Payload, Attachment], seconds: float) -> Flow[None]:
        self.failures = {}
        queue = deque(payload for payload in wanted if payload not in self.ids)
        running: dict[Job, Payload] = {}
        failure: BaseException | None = None
        try:
            # After a failure nothing more starts, but what has started may finish and be kept.
            while running or (queue and not failure):
                if queue and not failure and len(running) < self._policy.max_parallel_uploads:
                    payload = queue.popleft()
                    key = self._records.key(payload), self._terms(seconds)
                    job, is_new = self._jobs.join(key, seconds)
                    running[job] = payload
                    if is_new:
                        upload = self._upload_one(payload, wanted[payload], seconds, job)
                        yield from Start(job, upload)
                    continue
                yield from WaitForAny(running)
                for payload, outcome in _take_finished(self._jobs, running, seconds):
                    if isinstance(outcome, Returned):
                        self.ids[payload] = str(outcome.result)
                    elif isinstance(outcome, Raised):
                        failure = self.failures[payload] = outcome.error
                    else:  # abandoned, so we take over
                        queue.append(payload)
        finally:
            for job in running:
                self._jobs.leave(job)
            self._api.charge_unfinished()
        if failure:
            raise failure

    def _terms(self, seconds: float) -> Hashable:
        """Calls share an upload only if they would store it, and wait for it, in the same way."""
        return id(self._policy.store), seconds, self._api.patience, self.needs_images

    def _upload_one(
        self, payload: Payload, source: Attachment, seconds: float, job: Job
    ) -> Flow[str]:
        found = yield from self._records.find([payload], self._stale)
        if found:  # another call has just done it
            return found[payload]
        data = yield from Invoke(payload.read, source, self._policy, self._api.account)
        filename = f"{FILENAME_PREFIX}{payload.digest[:32]}.{payload.extension}"
        started_at = time.time()
        lifetime = self._policy.lifetime
        new = NewFile(
            data, filename, payload.mime_type, payload.purpose, lifetime, self.needs_images
        )
        ending = "cancelled"
        try:
            file = yield from self._api.with_timeout(seconds).upload(new, job.set_queued)
            ending = "stored"
        except DeepSeekError as error:
            ending = error.code
            raise
        finally:
            facts = payload.mime_type, payload.size, time.time() - started_at, ending
            logger.info("Upload of a new %s: bytes=%d seconds=%.2f end=%s", *facts)
        yield from self._records.remember(payload, file.id, started_at)
        self._api.account.converted_images.discard(payload.digest)
        return file.id

    def _make_room(self, seconds: float) -> Flow[None]:
        """Delete the oldest files that this package uploaded, other than those now needed."""
        api, needed = self._api.with_timeout(seconds), set(self.ids.values())
        ours = [
            file
            for file in (yield from api.every_file())
            if _OUR_FILENAME.fullmatch(file.filename) and file.id not in needed
        ]
        ours.sort(key=lambda file: file.created_at.timestamp() if file.created_at else 0)
        for file in ours[: self._policy.quota_cleanup]:
            with suppress(NotFoundError):  # another worker is making room too
                yield from api.delete(file.id)
        self._api.account.storage_cleaned_at = time.monotonic()


def _take_finished(
    jobs: RunningJobs, running: dict[Job, Payload], seconds: float
) -> list[tuple[Payload, JobResult]]:
    finished = []
    for job in list(running):
        if job.outcome.done():
            outcome = job.outcome.result()
        elif time.monotonic() >= job.deadline:
            outcome = Raised(RequestTimeoutError(f"The upload took more than {seconds:g} s."))
        else:
            continue
        finished.append((running.pop(job), outcome))
        jobs.leave(job)
    return finished


class Records:
    """Remembers which content is stored under which file id.

    Users share these records between releases, so version 1 must stay readable.
    """

    def __init__(self, api: FilesApi, policy: AttachmentPolicy) -> None:
        account_ids = api.endpoint.account_id, api.endpoint.former_account_id
        self._scopes = list(dict.fromkeys(account_ids))
        self._memory = api.account.upload_records
        self._policy = policy

    def key(self, payload: Payload) -> str:
        return self._keys(payload)[0]

    def _keys(self, payload: Payload) -> list[str]:
        return [f"deepseek-files/{s}/{payload.purpose}-{payload.digest}" for s in self._scopes]

    def find(self, payloads: Sequence[Payload], stale: Collection[str]) -> Flow[dict[Payload, str]]:
        """Return the ids that are not yet due for a refresh, nor known to be stale."""
        owners = {key: payload for payload in payloads for key in reversed(self._keys(payload))}
        store = self._policy.store
        if store is None:
            records = [self._memory.get(key) for key in owners]
        else:
            records = (yield from _use(store, "mget", list(owners))) or []
        found = zip(owners.values(), map(self._usable_id, records), strict=False)
        return {payload: file_id for payload, file_id in found if file_id and file_id not in stale}

    def remember(self, payload: Payload, file_id: str, uploaded_at: float) -> Flow[None]:
        fields = {"file_id": file_id, "uploaded_at": uploaded_at, "lifetime": self._policy.lifetime}
        record = to_json({"version": _RECORD_VERSION, **fields})
        store = self._policy.store
        if store is None:
            self._memory.put(self.key(payload), record)
        else:
            yield from _use(store, "mset", [(self.key(payload), record)])

    def _usable_id(self, record: bytes | None) -> str | None:
        """Return a record's id while it is fresh. A damaged or newer record is just a miss."""
        with suppress(TypeError, ValueError):
            match record and from_json(record):
                case {"version": 1, "file_id": str(file_id), "uploaded_at": at, "lifetime": life}:
                    margin = min(self._policy.refresh_margin, life / 2)
                    return file_id if time.time() < at + life - margin else None
        return None


def _use(store: BaseStore[str, bytes], method: str, argument: object) -> Flow[Any]:
    """Call a method of the store. If it is down, that costs an upload and not the call."""
    try:
        twin = getattr(store, f"a{method}")
        return (yield from Invoke(getattr(store, method), argument, async_twin=twin))
    except Exception as error:
        problem = f"The upload store failed in {method} ({type(error).__name__})."
    warn(f"{problem} Files may be uploaded again.", AttachmentWarning)
    return None
