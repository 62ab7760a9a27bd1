"""Remembers which content is stored under which file id.

Users share these records between releases, so version 1 must stay readable.
"""

import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

from langchain_core.stores import BaseStore
from pydantic_core import from_json, to_json

from .._flow.steps import Flow, Invoke
from .._support.warn import warn
from ..attachments._files import FilesApi
from ..attachments._policy import AttachmentPolicy
from ..errors import AttachmentWarning
from .payloads import Payload

_VERSION = 1


class Records:
    def __init__(self, api: FilesApi, policy: AttachmentPolicy) -> None:
        self._scopes = list(
            dict.fromkeys([api.endpoint.account_id, api.endpoint.former_account_id])
        )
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
        record = to_json({"version": _VERSION, **fields})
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
