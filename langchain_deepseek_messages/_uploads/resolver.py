"""Turns a request's attachments into wire blocks: by upload where it works, or else inline."""

import time
from collections.abc import Collection, Hashable, Sequence
from functools import partial

from .._flow.steps import Flow, Invoke
from .._request.media import Attachment
from .._request.pending_warnings import Warnings
from .._request.turns import Blocks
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
from .plan import AttachmentPlan, text_blocks
from .uploader import Uploader

_NO_ROUTE_STATUSES = (403, 404, 405, 501)
_BROKEN_ROUTE_STATUSES = (500, 502)  # what a gateway gives for a route that is not set up
_NO_ROUTE_SECONDS = 3600
_FAILURE_SECONDS = 300
_REFUSAL_SECONDS = 86_400


class Resolver:
    """Resolves the attachments of each request of one call."""

    _plan: AttachmentPlan

    def __init__(
        self, api: FilesApi, policy: AttachmentPolicy, warnings: Warnings, *, reads_images: bool
    ) -> None:
        self._policy = policy
        self._warnings = warnings
        self._account = api.account
        self._make_plan = partial(
            AttachmentPlan, policy=policy, account=api.account, reads_images=reads_images
        )
        self._uploader = Uploader(api, policy)
        self._inline = time.monotonic() < api.account.no_files_route_until or not policy.upload
        self._keys: dict[str, Hashable] = {}

    def resolve(
        self, attachments: Sequence[Attachment], left_out: Collection[str], stale: Collection[str]
    ) -> Flow[Blocks]:
        """Upload what is needed, and return the block to send for each attachment.

        Args:
            attachments: Those of the request.
            left_out: The labels of those to replace by placeholders. No warning is given here.
            stale: The ids of uploads that the service no longer has.
        """
        self._plan = plan = yield from Invoke(self._make_plan, attachments)
        self._replace_known_refusals(attachments)
        plan.check_documents()
        if self._policy.upload and not plan.fits_inline:
            self._inline, self._uploader.needs_images = False, True
        images = [] if self._inline else plan.kept_images(inline=False)
        yield from self._uploader.recall(plan.to_upload([*plan.documents, *images]), stale)
        yield from self._upload_documents()
        yield from self._upload_images()
        blocks: Blocks = yield from Invoke(
            partial(plan.blocks, self._uploader.ids, self._warnings, inline=self._inline)
        )
        gaps = {item: text_blocks(item.placeholder) for item in blocks if item.label in left_out}
        return blocks | gaps

    def remember_refusal(self, item: Attachment, reason: str) -> None:
        problem = UnsupportedContentError(f"{item.label} {reason}.")
        self._remember(item, problem, _REFUSAL_SECONDS)
        self._warnings.replaced_tool_content(problem)

    def _remember(self, item: Attachment, problem: DeepSeekError, seconds: float) -> None:
        """Spare later turns the failed attempt, and keep their prompt the same."""
        refusal = type(problem), str(problem)
        self._account.refused_attachments.put(self._keys[item.label], refusal, seconds=seconds)

    def _replace_known_refusals(self, attachments: Sequence[Attachment]) -> None:
        for item in attachments:
            key = self._plan.payloads(item) or item.source.url or item.source.file_id
            self._keys[item.label] = key
            if item.placeholder and (refusal := self._account.refused_attachments.get(key)):
                kind, message = refusal
                self._plan.give_up(item, kind(message))

    def _upload_documents(self) -> Flow[None]:
        while True:
            try:
                wanted = self._plan.to_upload(self._plan.documents)
                return (yield from self._uploader.upload(wanted, self._policy.document_timeout))
            except DeepSeekError as cause:
                failed = self._failed_among(self._plan.documents)
                if not failed or isinstance(cause, AuthenticationError) or cause.status_code == 402:
                    label = failed[0].label if failed else "A document"
                    raise _not_uploaded(label, cause) from cause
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
                refused = [item for item in failed if _is_refused(item, error)]
                for item in refused:
                    self._give_up(item, error)
                if refused:
                    continue
                if failed and self._uploader.needs_images and not _has_no_route(error):
                    raise _not_uploaded(failed[0].label, error) from error
                self._send_images_inline(error)

    def _failed_among(self, attachments: list[Attachment]) -> list[Attachment]:
        failed = self._uploader.failures.keys()
        return [item for item in attachments if not failed.isdisjoint(self._plan.payloads(item))]

    def _give_up(self, item: Attachment, cause: DeepSeekError) -> None:
        problem = _not_uploaded(item.label, cause)
        problem.__cause__ = cause
        self._plan.give_up(item, problem)
        seconds = _REFUSAL_SECONDS if cause.status_code in (400, 413) else _FAILURE_SECONDS
        self._remember(item, problem, seconds)

    def _send_images_inline(self, error: DeepSeekError) -> None:
        self._inline = True
        if _has_no_route(error):
            self._account.no_files_route_until = time.monotonic() + _NO_ROUTE_SECONDS
        elif error.status_code in _BROKEN_ROUTE_STATUSES:
            self._account.no_files_route_until = time.monotonic() + _FAILURE_SECONDS
        status = f", HTTP {error.status_code}" if error.status_code else ""
        note = f"An upload failed ({error.code}{status}), so images are sent inline."
        self._warnings.note(AttachmentWarning, note)


def _has_no_route(error: DeepSeekError) -> bool:
    return error.status_code in _NO_ROUTE_STATUSES


def _is_refused(image: Attachment, error: DeepSeekError) -> bool:
    """Return True if an image is to become a placeholder, and False if it is to be tried inline."""
    if image.placeholder is None or not isinstance(error, InvalidRequestError):
        return False
    return error.refused_image is not None or (error.status_code == 413 and not image.is_newest)


def _not_uploaded(label: str, cause: DeepSeekError) -> DeepSeekError:
    kind = UnsupportedContentError if isinstance(cause, InvalidRequestError) else type(cause)
    error = kind(f"{label} could not be uploaded. {cause}")
    vars(error).update(vars(cause))
    # The file may have been parsed and billed, so retry middleware must not repeat it.
    error.is_retryable = isinstance(cause, RateLimitError)
    return error


def cited_file_ids(blocks: Blocks) -> set[str]:
    sources = (block.get("source", {}) for each in blocks.values() for block in each)
    return {source["file_id"] for source in sources if "file_id" in source}
