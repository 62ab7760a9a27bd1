"""Turns a request's attachments into wire blocks: by upload where it works, or else inline."""

import time
from collections.abc import Sequence
from functools import partial

from .._http.steps import Flow, Invoke
from .._request.media import Attachment
from .._request.report import Report
from .._support.recent import Recent
from .._wire.json import Json
from ..attachments._files import FilesApi
from ..attachments._policy import AttachmentPolicy
from ..errors import AttachmentWarning, DeepSeekError, InvalidRequestError, RateLimitError
from .plan import AttachmentPlan
from .records import scope_of
from .uploader import Uploader

_NO_ROUTE_STATUSES = (403, 404, 405, 501)
_NO_ROUTE_SECONDS = 3600

_no_route_until = Recent[float](1000)


class Resolver:
    def __init__(self, api: FilesApi, policy: AttachmentPolicy, *, reads_images: bool) -> None:
        self._policy = policy
        self._reads_images = reads_images
        self._scope = scope_of(api.endpoint)
        self._uploader = Uploader(api, policy)
        no_route = time.monotonic() < (_no_route_until.get(self._scope) or 0)
        self._inline = no_route or not policy.upload
        self._cited: set[str] = set()

    def resolve(
        self, attachments: Sequence[Attachment], report: Report
    ) -> Flow[dict[Attachment, Json]]:
        plan: AttachmentPlan = yield from Invoke(
            partial(AttachmentPlan, attachments, self._policy, reads_images=self._reads_images)
        )
        plan.check_documents()
        images = [] if self._inline else plan.kept_images(inline=False)
        yield from self._uploader.recall(plan.to_upload([*plan.documents, *images]))
        yield from self._upload_documents(plan)
        yield from self._upload_images(plan, images, report)
        blocks: dict[Attachment, Json] = yield from Invoke(
            partial(plan.blocks, self._uploader.ids, report, inline=self._inline)
        )
        self._cited = cited_file_ids(blocks)
        return blocks

    def forget_stale(self, error: InvalidRequestError) -> Flow[bool]:
        """If the error is about ids of ours, drop them and return True."""
        if error.stale_file_ids is None:
            return False
        suspects = self._cited.intersection(error.stale_file_ids) or self._cited
        stale = suspects.intersection(self._uploader.ids.values())
        if stale:
            yield from self._uploader.forget(stale)
        return bool(stale)

    def _upload_documents(self, plan: AttachmentPlan) -> Flow[None]:
        try:
            wanted = plan.to_upload(plan.documents)
            yield from self._uploader.upload(wanted, self._policy.document_timeout)
        except DeepSeekError as cause:
            label = self._uploader.failed.label if self._uploader.failed else "A document"
            error = type(cause)(
                f"{label} could not be uploaded, and documents cannot be sent inline. {cause}",
                status_code=cause.status_code,
                request_id=cause.request_id,
                retry_after=cause.retry_after,
            )
            # The file may have been parsed and billed, so retry middleware must not repeat it.
            error.is_retryable = isinstance(cause, RateLimitError)
            raise error from cause

    def _upload_images(
        self, plan: AttachmentPlan, images: list[Attachment], report: Report
    ) -> Flow[None]:
        try:
            yield from self._uploader.upload(plan.to_upload(images), self._policy.image_timeout)
        except DeepSeekError as error:
            self._inline = True
            if error.status_code in _NO_ROUTE_STATUSES:
                _no_route_until.put(self._scope, time.monotonic() + _NO_ROUTE_SECONDS)
            status = f", HTTP {error.status_code}" if error.status_code else ""
            note = f"An upload failed ({error.code}{status}), so images are sent inline."
            report.note(AttachmentWarning, note)


def cited_file_ids(blocks: dict[Attachment, Json]) -> set[str]:
    sources = (block.get("source", {}) for block in blocks.values())
    return {source["file_id"] for source in sources if "file_id" in source}
