"""Decides, with no network, what becomes of each attachment of a request."""

import base64
from collections.abc import Mapping, Sequence

from .._request.media import Attachment
from .._request.report import Report
from .._wire.blocks import text_block
from .._wire.json import Json
from ..attachments._policy import AttachmentPolicy
from ..errors import AttachmentWarning, UnsupportedContentError
from .budget import count_over_budget
from .payloads import Payload, payload_of

MAX_DOCUMENTS = 20
_TEXT_ONLY = "[Image omitted: this model reads text only.]"
_OVER_BUDGET = "[Image omitted: the conversation holds more images than a request can carry.]"


class AttachmentPlan:
    """A request's attachments, checked and converted. This is slow: keep it off the event loop."""

    def __init__(
        self, attachments: Sequence[Attachment], policy: AttachmentPolicy, *, reads_images: bool
    ) -> None:
        self.images = [item for item in attachments if item.kind == "image"]
        self.documents = [item for item in attachments if item.kind == "document"]
        self._policy = policy
        self._reads_images = reads_images
        sendable = attachments if reads_images else self.documents
        self.payloads = {
            item: payload_of(item, policy) for item in sendable if item.source.data is not None
        }

    def check_documents(self) -> None:
        if len(self.documents) > MAX_DOCUMENTS:
            raise UnsupportedContentError(
                f"{self.documents[MAX_DOCUMENTS].label} is past DeepSeek's limit of "
                f"{MAX_DOCUMENTS} documents in a request. Remove older ones from the history."
            )
        to_upload = self.to_upload(self.documents)
        if to_upload and not self._policy.upload:
            raise UnsupportedContentError(
                f"{next(iter(to_upload.values())).label} can only be sent by upload, which the "
                "attachments policy turns off. Pass its text instead."
            )

    def kept_images(self, *, inline: bool) -> list[Attachment]:
        if not self._reads_images:
            return []
        sizes = [self.payloads[item].size if item in self.payloads else 0 for item in self.images]
        return self.images[count_over_budget(sizes, self._policy, inline=inline) :]

    def to_upload(self, attachments: Sequence[Attachment]) -> dict[Payload, Attachment]:
        return {self.payloads[item]: item for item in attachments if item in self.payloads}

    def blocks(
        self, ids: Mapping[Payload, str], report: Report, *, inline: bool
    ) -> dict[Attachment, Json]:
        kept = self.kept_images(inline=inline)
        left_out = self.images[: len(self.images) - len(kept)]
        if left_out:
            report.note(AttachmentWarning, self._explain(left_out))
        placeholder: Json = {**text_block(_OVER_BUDGET if self._reads_images else _TEXT_ONLY)}
        blocks = dict.fromkeys(left_out, placeholder)
        for image in kept:
            if image in self.payloads and self.payloads[image].lost_frames:
                report.note(AttachmentWarning, f"{image.label} is cut to its first page or frame.")
            blocks[image] = {
                "type": "image",
                "source": self._source(image, None if inline else ids),
            }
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
        data = base64.b64encode(payload.read(item, self._policy)).decode()
        return {"type": "base64", "media_type": payload.mime_type, "data": data}

    def _explain(self, left_out: Sequence[Attachment]) -> str:
        reason = (
            "the request is over the attachments policy's budget"
            if self._reads_images
            else "this model reads text only. If it does read images, declare that in `models`"
        )
        return f"Images up to {left_out[-1].label} are replaced by placeholders: {reason}."
