"""Turns a request's attachments into wire blocks: by upload where it works, or else inline."""

import time
from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

from .._account.account import account_of
from .._flow.steps import Flow, Invoke
from .._request.media import Attachment
from .._request.warnings import Warnings
from .._support.lru import LruCache
from .._wire.json import Json
from ..attachments import AttachmentPolicy
from ..attachments._files import FilesApi
from ..errors import (
    AttachmentWarning,
    AuthenticationError,
    DeepSeekError,
    InvalidRequestError,
    RateLimitError,
    UnsupportedContentError,
)
from .plan import AttachmentPlan, placeholder_block
from .records import scope_of
from .refusals import REFUSAL_SECONDS, ImageSuspects, recall_refusal, remember_refusal
from .uploader import Uploader

_NO_ROUTE_STATUSES = (403, 404, 405, 501)
_BROKEN_ROUTE_STATUSES = (500, 502)  # what a gateway gives for a route that is not set up
_NO_ROUTE_SECONDS = 3600
_FAILURE_SECONDS = 300

_no_route_until = LruCache[float](1000)


class Resolver:
    """The attachments of one call."""

    _plan: AttachmentPlan

    def __init__(
        self, api: FilesApi, policy: AttachmentPolicy, warnings: Warnings, *, reads_images: bool
    ) -> None:
        self._policy = policy
        self._warnings = warnings
        self._reads_images = reads_images
        self._scope = scope_of(api.endpoint)
        self._account = account_of(api.endpoint)
        self._uploader = Uploader(api, policy)
        no_route = time.monotonic() < (_no_route_until.get(self._scope) or 0)
        self._inline = no_route or not policy.upload
        self._cited: set[str] = set()
        self._has_refreshed = False
        self._suspects = ImageSuspects()

    def resolve(self, attachments: Sequence[Attachment]) -> Flow[dict[Attachment, Json]]:
        """Upload what is needed, and return the block to send for each attachment."""
        self._plan = yield from Invoke(
            partial(
                AttachmentPlan,
                attachments,
                self._policy,
                self._account,
                reads_images=self._reads_images,
            )
        )
        self._replace_known_refusals(attachments)
        self._plan.check_documents()
        images = [] if self._inline else self._plan.kept_images(inline=False)
        yield from self._uploader.recall(self._plan.to_upload([*self._plan.documents, *images]))
        yield from self._upload_documents()
        yield from self._upload_images()
        blocks: dict[Attachment, Json] = yield from Invoke(
            partial(self._plan.blocks, self._uploader.ids, self._warnings, inline=self._inline)
        )
        blocks |= {image: placeholder_block(image) for image in self._suspects}
        self._cited = cited_file_ids(blocks)
        return blocks

    def recover(self, error: InvalidRequestError, turns: list[Any]) -> Flow[bool]:
        """If an attachment caused the error, change what is sent for it, and return True."""
        if error.stale_file_ids is not None:
            return (yield from self._forget_stale(error.stale_file_ids))
        if error.refused_image is None or self._warnings.strict:
            return False
        sent = self._plan.kept_images(inline=self._inline)
        return self._suspects.narrow(error.refused_image, turns, sent)

    def accepted(self) -> None:
        """Note that the request went through, which confirms the images that it left out."""
        for image in self._suspects:
            problem = UnsupportedContentError(f"{image.label} was refused by the service.")
            remember_refusal(self._key(image), problem, REFUSAL_SECONDS)
            self._warnings.replaced_tool_content(problem)
        self._suspects = ImageSuspects()
        self._warnings.flush()

    def _key(self, item: Attachment) -> Hashable:
        return self._scope, self._plan.payloads.get(item) or item.source.url or item.source.file_id

    def _replace_known_refusals(self, attachments: Sequence[Attachment]) -> None:
        for item in attachments:
            problem = recall_refusal(self._key(item)) if item.placeholder else None
            if problem:
                self._plan.give_up(item, problem)

    def _forget_stale(self, named: Sequence[str]) -> Flow[bool]:
        suspects = self._cited.intersection(named) or self._cited
        stale = set() if self._has_refreshed else suspects.intersection(self._uploader.ids.values())
        if stale:
            self._has_refreshed = True
            yield from self._uploader.forget(stale)
            return True
        # A tool may cite a file of its own, which we cannot upload again.
        gone = [
            item
            for item in [*self._plan.images, *self._plan.documents]
            if item.placeholder and item.source.file_id in suspects
        ]
        for item in gone:
            problem = UnsupportedContentError(f"{item.label} is a file that no longer exists.")
            remember_refusal(self._key(item), problem, REFUSAL_SECONDS)
        return bool(gone)

    def _upload_documents(self) -> Flow[None]:
        while True:
            try:
                wanted = self._plan.to_upload(self._plan.documents)
                return (yield from self._uploader.upload(wanted, self._policy.document_timeout))
            except DeepSeekError as cause:
                failed = self._failed_among(self._plan.documents)
                if not failed or isinstance(cause, AuthenticationError) or cause.status_code == 402:
                    raise _not_uploaded(
                        failed[0].label if failed else "A document", cause
                    ) from cause
                for item in failed:
                    self._give_up(item, cause)

    def _upload_images(self) -> Flow[None]:
        while not self._inline:
            images = self._plan.kept_images(inline=False)
            try:
                wanted = self._plan.to_upload(images)
                return (yield from self._uploader.upload(wanted, self._policy.image_timeout))
            except DeepSeekError as error:
                failed = self._failed_among(images)
                if failed and _refuses_image(error) and all(item.placeholder for item in failed):
                    for item in failed:
                        self._give_up(item, error)
                else:
                    self._send_images_inline(error)

    def _failed_among(self, attachments: list[Attachment]) -> list[Attachment]:
        payloads, failures = self._plan.payloads, self._uploader.failures
        return [item for item in attachments if payloads.get(item) in failures]

    def _give_up(self, item: Attachment, cause: DeepSeekError) -> None:
        problem = _not_uploaded(item.label, cause)
        problem.__cause__ = cause
        self._plan.give_up(item, problem)
        seconds = REFUSAL_SECONDS if cause.status_code in (400, 413) else _FAILURE_SECONDS
        remember_refusal(self._key(item), problem, seconds)

    def _send_images_inline(self, error: DeepSeekError) -> None:
        self._inline = True
        if error.status_code in _NO_ROUTE_STATUSES:
            _no_route_until.put(self._scope, time.monotonic() + _NO_ROUTE_SECONDS)
        elif error.status_code in _BROKEN_ROUTE_STATUSES:
            _no_route_until.put(self._scope, time.monotonic() + _FAILURE_SECONDS)
        status = f", HTTP {error.status_code}" if error.status_code else ""
        note = f"An upload failed ({error.code}{status}), so images are sent inline."
        self._warnings.note(AttachmentWarning, note)


def _refuses_image(error: DeepSeekError) -> bool:
    return isinstance(error, InvalidRequestError) and error.refused_image is not None


def _not_uploaded(label: str, cause: DeepSeekError) -> DeepSeekError:
    error = type(cause)(f"{label} could not be uploaded. {cause}")
    vars(error).update(vars(cause))
    # The file may have been parsed and billed, so retry middleware must not repeat it.
    error.is_retryable = isinstance(cause, RateLimitError)
    return error


def cited_file_ids(blocks: dict[Attachment, Json]) -> set[str]:
    sources = (block.get("source", {}) for block in blocks.values())
    return {source["file_id"] for source in sources if "file_id" in source}
