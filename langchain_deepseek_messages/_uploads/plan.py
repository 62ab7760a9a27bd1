"""Decides, with no network, what becomes of each attachment of a request."""

import base64
from collections.abc import Mapping, Sequence

from .._api import Account
from .._config.call_config import CallConfig
from .._request.media import Attachment
from .._request.pending_warnings import Warnings
from .._request.turns import Blocks
from .._wire.json import Json
from ..attachments._policy import AttachmentPolicy
from ..errors import AttachmentWarning, DeepSeekError, UnsupportedContentError
from .budgets import MAX_DOCUMENTS, documents_over_limit, images_over_budget
from .payloads import Payload, Piece, payload_of, pieces_of

_TEXT_ONLY = "[Image omitted: this model reads text only.]"
_OVER_BUDGET = "[Image omitted: the conversation holds more images than a request can carry.]"


def text_blocks(text: str | None) -> list[Json]:
    return [{"type": "text", "text": text}] if text else []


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
        self.pieces: dict[Attachment, list[Piece]] = {}
        """For each attachment that came as bytes, and not as a URL or a file id."""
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
            if item.kind == "image":
                self.pieces[item] = pieces_of(item, self._policy, self._account)
            else:
                self.pieces[item] = [Piece(payload_of(item, self._policy, self._account))]
        except UnsupportedContentError as problem:
            self.give_up(item, problem)

    def give_up(self, item: Attachment, problem: DeepSeekError) -> None:
        """Replace an attachment by its placeholder, or raise if it has none."""
        if item.placeholder is None:
            raise problem
        self.replaced[item] = problem

    def payloads(self, item: Attachment) -> tuple[Payload, ...]:
        return tuple(piece.payload for piece in self.pieces.get(item, ()))

    def check_documents(self) -> None:
        if not self._policy.upload:
            problem = "can only be sent by upload, which the attachments policy turns off"
            for item in self.documents:
                if item in self.pieces:
                    self.give_up(item, UnsupportedContentError(f"{item.label} {problem}."))
        problem = f"is past DeepSeek's limit of {MAX_DOCUMENTS} documents in a request"
        for item in documents_over_limit(self.documents):
            self.give_up(item, UnsupportedContentError(f"{item.label} {problem}."))

    def kept_images(self, *, inline: bool) -> list[Attachment]:
        """Return the images within the budgets, or raise if one that must be sent is not."""
        if not self._reads_images:
            return []
        over = self._over_budget(inline=inline)
        for image, limit in over.items():
            if image.placeholder is None:
                raise UnsupportedContentError(
                    f"{image.label} does not fit: the images of that message are over the "
                    f"attachments policy's {limit}. Send fewer at once, or raise that limit."
                )
        return [image for image in self.images if image not in over]

    @property
    def fits_inline(self) -> bool:
        """Whether the images that must be sent can go without an upload."""
        return all(image.placeholder for image in self._over_budget(inline=True))

    def _over_budget(self, *, inline: bool) -> Mapping[Attachment, str]:
        # An image by URL or file id counts as one, with no bytes.
        sizes = {item: [each.size for each in self.payloads(item)] or [0] for item in self.images}
        return images_over_budget(sizes, self._policy, inline=inline)

    def to_upload(self, attachments: Sequence[Attachment]) -> dict[Payload, Attachment]:
        """Return each distinct payload, with the attachment that it can be read from."""
        sources: dict[Payload, Attachment] = {}
        for item in attachments:
            for payload in self.payloads(item):
                sources.setdefault(payload, item)
        return sources

    def blocks(self, ids: Mapping[Payload, str], warnings: Warnings, *, inline: bool) -> Blocks:
        blocks = {
            image: self._image_blocks(image, None if inline else ids, warnings)
            for image in self.kept_images(inline=inline)
        }
        if left_out := [image for image in self.images if image not in blocks]:
            warnings.note(AttachmentWarning, self._explain(left_out))
            placeholder = text_blocks(_OVER_BUDGET if self._reads_images else _TEXT_ONLY)
            blocks |= dict.fromkeys(left_out, placeholder)
        for item, problem in self.replaced.items():
            warnings.replaced_tool_content(problem)
            blocks[item] = text_blocks(item.placeholder)
        for document in self.documents:
            blocks[document] = [self._document_block(document, ids)]
        return blocks

    def _image_blocks(
        self, image: Attachment, ids: Mapping[Payload, str] | None, warnings: Warnings
    ) -> list[Json]:
        if image not in self.pieces:
            return [{"type": "image", "source": _given_source(image)}]
        blocks = []
        for piece in self.pieces[image]:
            if piece.is_first_of_animation:
                warnings.note(AttachmentWarning, f"{image.label} is cut to its first frame.")
            source = (
                self._inline(image, piece.payload) if ids is None else _file(ids[piece.payload])
            )
            blocks += [*text_blocks(piece.caption), {"type": "image", "source": source}]
        return blocks

    def _inline(self, image: Attachment, payload: Payload) -> Json:
        data = base64.b64encode(payload.read(image, self._policy, self._account)).decode()
        return {"type": "base64", "media_type": payload.mime_type, "data": data}

    def _document_block(self, document: Attachment, ids: Mapping[Payload, str]) -> Json:
        payloads = self.payloads(document)
        source = _file(ids[payloads[0]]) if payloads else _given_source(document)
        title = {"title": document.source.title} if document.source.title else {}
        return {"type": "document", "source": source, **title}

    def _explain(self, left_out: Sequence[Attachment]) -> str:
        reason = (
            "the request is over the attachments policy's budget"
            if self._reads_images
            else "this model reads text only. If it does read images, declare that in `models`"
        )
        return f"Images up to {left_out[-1].label} are replaced by placeholders: {reason}."


def _given_source(item: Attachment) -> Json:
    return (
        {"type": "url", "url": item.source.url} if item.source.url else _file(item.source.file_id)
    )


def _file(file_id: str | None) -> Json:
    return {"type": "file", "file_id": file_id}


def preview_blocks(
    attachments: Sequence[Attachment], config: CallConfig, warnings: Warnings
) -> Blocks:
    """Return the blocks that would be sent, without uploading anything."""
    policy = config.settings.attachments
    plan = AttachmentPlan(attachments, policy, Account(), reads_images=config.model.images)
    plan.check_documents()
    payloads = plan.to_upload(attachments)
    ids = {payload: f"<the upload of {payload.size:,} bytes>" for payload in payloads}
    return plan.blocks(ids, warnings, inline=not policy.upload)
