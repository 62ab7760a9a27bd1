"""Uploads a stale file again, and finds the attachments that the service refuses."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..._http.failures import RequestTooLargeError
from ..._request.media import Attachment
from ..._uploads.resolver import cited_file_ids
from ...errors import DeepSeekError, InvalidRequestError
from ..call import Answered, Call, Failed, Log, Rejected, rejections
from ..request import Body, Request

_MAX_SINGLE_TRIES = 8
_REFUSED = "was refused by the service"
_GONE = "is a file that no longer exists"


def replace_refused(call: Call, log: Log) -> Request | None:
    last = log[-1]
    if not (isinstance(last, Rejected) and isinstance(last.error, InvalidRequestError)):
        return None
    if last.error.stale_file_ids is not None and last.body.blocks:
        return _without_stale(call, last, last.error.stale_file_ids)
    if last.error.refused_image is None or call.warnings.strict:
        return None
    tries = sum(getattr(each.error, "refused_image", None) is not None for each in rejections(log))
    return _without_image(last, last.error.refused_image, tries)


def leave_out_inline_images(call: Call, log: Log) -> Request | None:
    """Shrink a body that is over a size limit by its older images, which compaction cannot cut."""
    last = log[-1]
    if not (isinstance(last, Rejected) and isinstance(last.error, RequestTooLargeError)):
        return None
    request, inline = last.request, _inline_bytes(last.body)
    attachments = request.conversation.attachments
    images = [item for item in attachments if item in inline and item.placeholder]
    if not images or call.warnings.strict:
        return None
    return replace(request, omitted={**request.omitted, **{i.label: _REFUSED for i in images}})


def _inline_bytes(body: Body) -> dict[Attachment, int]:
    sources = {item: block.get("source", {}) for item, block in body.blocks.items()}
    return {item: len(source["data"]) for item, source in sources.items() if "data" in source}


def blame(last: Rejected | Failed) -> DeepSeekError:
    """Return the error to raise, which names the user's attachment if that is at fault."""
    return last.error


def learn(call: Call, success: Answered) -> None:
    """Remember which attachments had to be left out, so that later turns leave them out too."""
    request = success.request
    for item in success.body.blocks:
        if item.label in request.omitted or item.label in request.suspected:
            call.resolver.remember_refusal(item, request.omitted.get(item.label, _REFUSED))


def _without_stale(call: Call, last: Rejected, named: Sequence[str]) -> Request | None:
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


def _without_image(last: Rejected, place: Sequence[int], tries: int) -> Request | None:
    """Leave out the image that the error names.

    If it names none, leave out one image at a time from the newest, and finally all of them. A
    refused request costs nothing.
    """
    request, blocks = last.request, last.body.blocks
    sent = {item for item in blocks if blocks[item]["type"] == "image"}
    named = _image_at(place, last.body.fields["messages"], sent)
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


def _image_at(place: Sequence[int], turns: list[Any], sent: set[Attachment]) -> Attachment | None:
    """Find an image by the numbers in an error: the turn, perhaps the block, and the image."""
    try:
        turn, *block, number = place
        content = turns[turn]["content"]
        return _images_in([content[block[0]]] if block else content, sent)[number]
    except (IndexError, ValueError):
        return None


def _images_in(blocks: Any, sent: set[Attachment]) -> list[Attachment]:
    images: list[Attachment] = []
    for block in blocks if isinstance(blocks, list) else ():
        if isinstance(block, dict):
            images += _images_in(block.get("content"), sent)
        elif isinstance(block, Attachment) and block in sent:
            images.append(block)
    return images
