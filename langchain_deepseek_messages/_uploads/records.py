"""Remembers which content is stored under which file id.

Users share these records between releases, so version 1 must stay readable.
"""

import hashlib
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from langchain_core.stores import BaseStore
from pydantic_core import from_json, to_json

from .._flow.steps import Flow, Invoke
from .._http.endpoint import Endpoint
from .._support.lru import LruCache
from .._support.warn import warn
from ..attachments._policy import AttachmentPolicy
from ..errors import AttachmentWarning
from .payloads import Payload

_VERSION = 1

_process_records = LruCache[bytes | None](50_000)


def scope_of(endpoint: Endpoint) -> str:
    """Name an account at an endpoint, without revealing its credential."""
    return hashlib.sha256(to_json([endpoint.root, *endpoint.secrets])).hexdigest()[:32]


class Records:
    def __init__(self, endpoint: Endpoint, policy: AttachmentPolicy) -> None:
        self._scope = scope_of(endpoint)
        self._policy = policy

    def key(self, payload: Payload) -> str:
        return f"deepseek-files/{self._scope}/{payload.purpose}-{payload.digest}"

    def find(self, payloads: Sequence[Payload]) -> Flow[dict[Payload, str]]:
        """Return the ids that are not yet due for a refresh."""
        keys = [self.key(payload) for payload in payloads]
        store = self._policy.store
        if store is None:
            records = [_process_records.get(key) for key in keys]
        else:
            records = (yield from _use(store, "mget", keys)) or []
        found = zip(payloads, map(self._usable_id, records), strict=False)
        return {payload: file_id for payload, file_id in found if file_id}

    def remember(self, payload: Payload, file_id: str, uploaded_at: float) -> Flow[None]:
        fields = {"file_id": file_id, "uploaded_at": uploaded_at, "lifetime": self._policy.lifetime}
        record = to_json({"version": _VERSION, **fields})
        store = self._policy.store
        if store is None:
            _process_records.put(self.key(payload), record)
        else:
            yield from _use(store, "mset", [(self.key(payload), record)])

    def forget(self, stale: Mapping[Payload, str]) -> Flow[None]:
        """Drop these ids, unless another call has already replaced them."""
        current = yield from self.find(list(stale))
        keys = [self.key(payload) for payload in current if current[payload] == stale[payload]]
        store = self._policy.store
        if store is None:
            for key in keys:
                _process_records.put(key, None)
        else:
            yield from _use(store, "mdelete", keys)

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
