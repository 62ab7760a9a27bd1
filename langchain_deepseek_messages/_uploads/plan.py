"""Decides, with no network, what becomes of each attachment of a request."""

import base64
import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from itertools import accumulate

from .._account import Account
from .._config.call_config import CallConfig
from .._request.media import Attachment
from .._request.pending_warnings import Warnings
from .._wire.blocks import text_block
from .._wire.json import Json
from ..attachments._policy import AttachmentPolicy
from ..errors import AttachmentWarning, DeepSeekError, UnsupportedContentError
from .payloads import Payload, payload_of

MAX_DOCUMENTS = 20
_DOCUMENTS_STEP = 5
_TEXT_ONLY = "[Image omitted: this model reads text only.]"
_OVER_BUDGET = "[Image omitted: the conversation holds more images than a request can carry.]"


def placeholder_block(item: Attachment) -> Json:
    return {"type": "text", "text": item.placeholder}


class AttachmentPlan:
    """A request's attachments, checked and converted. This is slow: keep it off the event loop."""

    def __init__(
        self,
        attachments: Sequence[Attachment],
        policy: AttachmentPolicy,
        account: Account,
        *,
        reads_images: bool,
    ) -> None:
        self.payloads: dict[Attachment, Payload] = {}
        self.replaced: dict[Attachment, DeepSeekError] = {}
        """The attachments that go as placeholders, each with the reason."""
        self._attachments = attachments
        self._policy = policy
        self._account = account
        self._reads_images = reads_images
        for item in attachments:
            if item.source.data is not None and (reads_images or item.kind == "document"):
                self._prepare(item)

    @property
    def images(self) -> list[Attachment]:
        return self._sendable("image")

    @property
    def documents(self) -> list[Attachment]:
        return self._sendable("document")

    def _sendable(self, kind: str) -> list[Attachment]:
        return [
            item for item in self._attachments if item.kind == kind and item not in self.replaced
        ]

    def _prepare(self, item: Attachment) -> None:
        try:
            self.payloads[item] = payload_of(item, self._policy, self._account)
        except UnsupportedContentError as problem:
            self.give_up(item, problem)

    def give_up(self, item: Attachment, problem: DeepSeekError) -> None:
        """Replace an attachment by its placeholder, or raise if it has none."""
        if item.placeholder is None:
            raise problem
        self.replaced[item] = problem

    def check_documents(self) -> None:
        if not self._policy.upload:
            problem = "can only be sent by upload, which the attachments policy turns off"
            for item in filter(self.payloads.__contains__, self.documents):
                self.give_up(item, UnsupportedContentError(f"{item.label} {problem}."))
        self._limit_documents()

    def _limit_documents(self) -> None:
        """Drop the oldest documents, tools' before users', in steps that keep the cache warm."""
        problem = f"is past DeepSeek's limit of {MAX_DOCUMENTS} documents in a request"
        for sender in ("tool", "user"):
            steps = math.ceil(max(0, len(self.documents) - MAX_DOCUMENTS) / _DOCUMENTS_STEP)
            older = [item for item in self.documents if item.placeholder and item.sender == sender]
            for item in older[: steps * _DOCUMENTS_STEP]:
                self.give_up(item, UnsupportedContentError(f"{item.label} {problem}."))
        if len(self.documents) > MAX_DOCUMENTS:
            raise UnsupportedContentError(f"{self.documents[MAX_DOCUMENTS].label} {problem}.")

    def kept_images(self, *, inline: bool) -> list[Attachment]:
        if not self._reads_images:
            return []
        sizes = [self.payloads[item].size if item in self.payloads else 0 for item in self.images]
        return self.images[count_over_budget(sizes, self._policy, inline=inline) :]

    def to_upload(self, attachments: Sequence[Attachment]) -> dict[Payload, Attachment]:
        return {self.payloads[item]: item for item in attachments if item in self.payloads}

    def blocks(
        self, ids: Mapping[Payload, str], warnings: Warnings, *, inline: bool
    ) -> dict[Attachment, Json]:
        kept = self.kept_images(inline=inline)
        left_out = self.images[: len(self.images) - len(kept)]
        if left_out:
            warnings.note(AttachmentWarning, self._explain(left_out))
        placeholder: Json = {**text_block(_OVER_BUDGET if self._reads_images else _TEXT_ONLY)}
        blocks = dict.fromkeys(left_out, placeholder)
        for item, problem in self.replaced.items():
            warnings.replaced_tool_content(problem)
            blocks[item] = placeholder_block(item)
        for image in kept:
            if image in self.payloads and self.payloads[image].lost_frames:
                note = f"{image.label} is cut to its first page or frame."
                warnings.note(AttachmentWarning, note)
            source = self._source(image, None if inline else ids)
            blocks[image] = {"type": "image", "source": source}
        for document in self.documents:
            title = {"title": document.source.title} if document.source.title else {}
            blocks[document] = {"type": "document", "source": self._source(document, ids), **title}
        return blocks

    def _source(self, item: Attachment, ids: Mapping[Payload, str] | None) -> Json:
        if item.source.url:
            return {"type": "url", "url": item.source.url}
        if item not in self.payloads:
            return {"type": "file", "file_id": item.source.file_id}
        payload = self.payloads[item]
        if ids is not None:
            return {"type": "file", "file_id": ids[payload]}
        data = base64.b64encode(payload.read(item, self._policy, self._account)).decode()
        return {"type": "base64", "media_type": payload.mime_type, "data": data}

    def _explain(self, left_out: Sequence[Attachment]) -> str:
        reason = (
            "the request is over the attachments policy's budget"
            if self._reads_images
            else "this model reads text only. If it does read images, declare that in `models`"
        )
        return f"Images up to {left_out[-1].label} are replaced by placeholders: {reason}."


def preview_blocks(
    attachments: Sequence[Attachment], config: CallConfig, warnings: Warnings
) -> dict[Attachment, Json]:
    """Return the blocks that would be sent, without uploading anything."""
    policy = config.settings.attachments
    plan = AttachmentPlan(attachments, policy, Account(), reads_images=config.model.images)
    plan.check_documents()
    ids = {payload: f"<the upload of {payload.size:,} bytes>" for payload in plan.payloads.values()}
    return plan.blocks(ids, warnings, inline=not policy.upload)


def count_over_budget(sizes: Sequence[int], policy: AttachmentPolicy, *, inline: bool) -> int:
    """Return how many of the oldest images to leave out, given every image's size in bytes."""
    if inline:
        base64_sizes = [-(-size // 3) * 4 for size in sizes]
        by_size = _excess(base64_sizes, policy.max_inline_bytes, policy.inline_step)
    else:
        by_size = _excess(sizes, policy.max_bytes, policy.bytes_step)
    return max(by_size, _excess([1] * len(sizes), policy.max_images, policy.images_step))


def _excess(weights: Sequence[int], limit: int, step: int) -> int:
    """Count the oldest to drop, in whole steps, so that the prompt changes only once a step."""
    over = sum(weights) - limit
    if over <= 0:
        return 0
    count = bisect_left(list(accumulate(weights)), -(-over // step) * step) + 1
    # Rounding up must not take the newest image, which is the one being asked about.
    keep = 1 if weights[-1] <= limit else 0
    return min(count, len(weights) - keep)
