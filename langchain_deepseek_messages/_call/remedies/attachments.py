"""Uploads a stale file again, and leaves out the attachments that a host refuses."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..._http.failures import RequestTooLargeError
from ..._request.media import Attachment
from ..._request.turns import with_blocks
from ..._uploads.resolver import cited_file_ids
from ...errors import AttachmentWarning, DeepSeekError, InvalidRequestError, UnsupportedContentError
from ..call import Answered, CallContext, Failed, Log, Rejected, rejections
from ..request import Body, RequestPlan

_MAX_SINGLE_TRIES = 8
_MAX_NAMED = 3
_REFUSED = "was refused by the service"
_GONE = "is a file that no longer exists"
_NO_ROOM = "does not fit the host's limit on a request's size"


class ImagesTooLargeError(UnsupportedContentError, RequestTooLargeError):
    """The user's images are most of a body that is too large. A shorter history may still help."""


def replace_refused(call: CallContext, log: Log) -> RequestPlan | None:
    last = log[-1]
    if not (isinstance(last, Rejected) and isinstance(last.error, InvalidRequestError)):
        return None
    if last.error.stale_file_ids is not None and last.body.blocks:
        return _without_stale(call, last, last.error.stale_file_ids)
    if last.error.refused_image is None or call.warnings.strict:
        return None
    tries = sum(getattr(each.error, "refused_image", None) is not None for each in rejections(log))
    return _without_image(last, last.error.refused_image, tries)


def leave_out_inline_images(call: CallContext, log: Log) -> RequestPlan | None:
    """Shrink a body that is over a size limit by its older images, which compaction cannot cut."""
    last = log[-1]
    if not (isinstance(last, Rejected) and isinstance(last.error, RequestTooLargeError)):
        return None
    request, attachments = last.request, last.request.conversation.attachments
    older = [item for item in attachments if not item.is_newest and _inline_bytes(item, last.body)]
    if not older or call.warnings.strict:
        return None
    # The last attachment goes last, since a tool may have just returned it.
    left_out = [item for item in older if item is not attachments[-1]] or older
    reasons = {item.label: _NO_ROOM for item in left_out}
    return replace(request, omitted={**request.omitted, **reasons})


def learn(call: CallContext, success: Answered) -> None:
    """Remember which attachments were refused, so that later turns leave them out too."""
    request = success.request
    for item in success.body.blocks:
        reason = _REFUSED if item.label in request.suspected else request.omitted.get(item.label)
        if reason == _NO_ROOM:  # which is no fault of the image's: it may fit in another thread
            note = f"{item.label} {_NO_ROOM}, so a placeholder is sent."
            call.warnings.note(AttachmentWarning, note)
        elif reason:
            call.resolver.remember_refusal(item, reason)


def blame(last: Rejected | Failed) -> DeepSeekError:
    """Return the error to raise, which names the user's attachments if they are at fault."""
    if not (isinstance(last, Rejected) and isinstance(last.error, InvalidRequestError)):
        return last.error
    error, culprits = last.error, _culprits(last.error, last.body)
    if not culprits:
        return error
    names = " and ".join(item.label for item in culprits[:_MAX_NAMED])
    others = f" and {len(culprits) - _MAX_NAMED} more" if len(culprits) > _MAX_NAMED else ""
    blamed: DeepSeekError
    if isinstance(error, RequestTooLargeError):
        blamed = ImagesTooLargeError(
            f"The request is over the host's size limit, mostly because of {names}{others}. Send "
            "fewer or smaller images, or lower the attachments policy's max_image_bytes."
        )
    else:
        blamed = UnsupportedContentError(f"The service refused {names}{others}. {error}")
    vars(blamed).update(vars(error))
    blamed.__cause__ = error
    return blamed


def _culprits(error: InvalidRequestError, body: Body) -> list[Attachment]:
    """Return the attachments that an error is about, among those that have no placeholder."""
    own = [item for item in body.blocks if item.placeholder is None]
    if isinstance(error, RequestTooLargeError):
        sizes = {item: size for item in own if (size := _inline_bytes(item, body))}
        return list(sizes) if 2 * sum(sizes.values()) > len(body.content) else []
    if error.stale_file_ids is not None:
        return [item for item in own if item.source.file_id in error.stale_file_ids]
    if error.refused_image is not None:
        named = _image_at(error.refused_image, body)
        return [item for item in own if item.kind == "image" and named in (item, None)]
    return []


def _inline_bytes(item: Attachment, body: Body) -> int:
    return sum(len(block.get("source", {}).get("data", "")) for block in body.blocks[item])


def _without_stale(call: CallContext, last: Rejected, named: Sequence[str]) -> RequestPlan | None:
    request, cited = last.request, cited_file_ids(last.body.blocks)
    stale = cited.intersection(named) or cited
    # A message may cite a file of its own, which we cannot upload again.
    own = [item for item in last.body.blocks if item.source.file_id in stale]
    uploads = stale.difference(item.source.file_id for item in own)
    if uploads and not request.stale_uploads:
        return replace(request, stale_uploads=frozenset(uploads))
    gone = {item.label: _GONE for item in own if item.placeholder and not call.warnings.strict}
    is_news = not gone.keys() <= request.omitted.keys()
    return replace(request, omitted={**request.omitted, **gone}) if is_news else None


def _without_image(last: Rejected, place: Sequence[int], tries: int) -> RequestPlan | None:
    """Leave out the image that the error names.

    If it names none, leave out one image at a time from the newest, and finally all of them. A
    refused request costs nothing.
    """
    request, blocks = last.request, last.body.blocks
    sent = {item for item in blocks if any(block["type"] == "image" for block in blocks[item])}
    named = _image_at(place, last.body)
    if named and named.placeholder is None:
        return None
    if named and tries <= _MAX_SINGLE_TRIES:
        return replace(request, omitted={**request.omitted, named.label: _REFUSED})
    labels = [
        item.label
        for item in request.conversation.attachments
        if item.placeholder and (item in sent or item.label in request.suspected)
    ]
    if len(labels) == len(request.suspected):
        return None
    untried = labels[: labels.index(request.suspected[0])] if request.suspected else labels
    guess = untried[-1:] if untried and tries <= _MAX_SINGLE_TRIES else labels
    return replace(request, suspected=tuple(guess))


def _image_at(place: Sequence[int], body: Body) -> Attachment | None:
    """Find an image by the numbers in an error: the turn, perhaps the block, and the image."""
    # The turns as they were sent, with each slice or page standing as its attachment.
    owners = {
        item: [item if block["type"] == "image" else block for block in blocks]
        for item, blocks in body.blocks.items()
    }
    try:
        turn, *block, number = place
        content = with_blocks(body.fields["messages"], owners)[turn]["content"]
        return _images_in([content[block[0]]] if block else content)[number]
    except (IndexError, ValueError):
        return None


def _images_in(blocks: Any) -> list[Attachment]:
    images: list[Attachment] = []
    for block in blocks if isinstance(blocks, list) else ():
        images += [block] if isinstance(block, Attachment) else _images_in(block.get("content"))
    return images
