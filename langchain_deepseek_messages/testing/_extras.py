"""Adds what DeepSeek's code does not produce yet: web blocks, citations, titles, refusal details.

Their shapes follow DeepSeek's documentation, and nothing judges them.
"""

import hashlib
from collections import Counter
from collections.abc import Iterator
from itertools import groupby

from .._wire.json import Json, parse_arguments
from ._events import tokens
from ._script import Cited, ReadLink, Reply, Request, WebSearch


def add_extras(events: list[Json], reply: Reply, request: Request) -> list[Json]:
    start, *middle, closing, stop = events
    if reply.refusal is not None:
        details = {"type": "refusal", "category": None, "explanation": reply.refusal or None}
        closing["delta"]["stop_details"] = details
    if reply.title and request.body.get("title", {}).get("enabled"):
        closing["delta"]["title"] = reply.title
    if request.thinking:
        thoughts = [event.get("delta", {}).get("thinking", "") for event in middle]
        closing["usage"]["output_tokens_details"] = {
            "thinking_tokens": len(tokens("".join(thoughts)))
        }
    closing["usage"] |= reply.usage
    start["message"]["usage"] |= {
        name: count for name, count in reply.usage.items() if "input" in name
    }
    if reply.web:
        closing["usage"]["server_tool_use"] = _counts(reply)
    if reply.web or not isinstance(reply.text, str):
        blocks = _with_web(_split_blocks(middle), reply, request)
        middle = [
            {**event, "index": index} for index, block in enumerate(blocks) for event in block
        ]
    return [start, *middle, closing, stop]


def _split_blocks(events: list[Json]) -> list[list[Json]]:
    indexed = (event for event in events if "index" in event)
    return [list(block) for _, block in groupby(indexed, key=lambda event: event["index"])]


def _with_web(blocks: list[list[Json]], reply: Reply, request: Request) -> Iterator[list[Json]]:
    if blocks and blocks[0][0]["content_block"]["type"] == "thinking":
        yield blocks.pop(0)
    for number, action in enumerate(reply.web):
        seed = f"{len(request.body['messages'])} {number} {action}"
        call_id = f"srvtoolu_{hashlib.sha256(seed.encode()).hexdigest()[:24]}"
        if isinstance(action, WebSearch):
            yield from map(_block, _search(action, call_id, request))
        else:
            yield from map(_block, _read_link(action, call_id))
    for block in blocks:
        if block[0]["content_block"]["type"] == "text" and not isinstance(reply.text, str):
            yield from _cited_text(reply, sum(len(event["delta"]["text"]) for event in block[1:-1]))
        else:
            yield block


def _block(content: Json, deltas: list[Json] | None = None) -> list[Json]:
    return [
        {"type": "content_block_start", "content_block": content},
        *({"type": "content_block_delta", "delta": delta} for delta in deltas or ()),
        {"type": "content_block_stop"},
    ]


def _cited_text(reply: Reply, length: int) -> Iterator[list[Json]]:
    for piece in reply.text:
        cited = Cited(piece, ()) if isinstance(piece, str) else piece
        text, length = cited.text[:length], max(0, length - len(cited.text))
        source = {"type": "web_search_result_location", "title": None, "encrypted_index": ""}
        deltas: list[Json] = [{"type": "text_delta", "text": token} for token in tokens(text)]
        deltas += [
            {"type": "citations_delta", "citation": {**source, "url": url, "cited_text": text}}
            for url in cited.urls
        ]
        if text:
            yield _block({"type": "text", "text": ""}, deltas)


def _search(search: WebSearch, call_id: str, request: Request) -> list[Json]:
    content = [
        {"type": "web_search_result", "encrypted_content": "", "page_age": None, **result}
        for result in search.results
    ]
    if search.error:
        content = [{"type": "web_search_tool_result_error", "error_code": search.error}]
    call: Json = {"type": "server_tool_use", "id": call_id}
    result = {"type": "web_search_tool_result", "tool_use_id": call_id, "content": content}
    if any(
        tool.get("type", "").startswith("web_search_") for tool in request.body.get("tools", ())
    ):
        call |= {"name": "web_search", "input": {"query": search.query}}
        return [call | {"caller": {"type": "direct"}}, result]
    kind = {"kind": "deep_search" if request.thinking else "search"}
    call |= {
        "name": "deepseek_web_search",
        "input": {"action": "search", "queries": [search.query]},
    }
    return [call | kind, result | kind]


def _read_link(link: ReadLink, call_id: str) -> list[Json]:
    page = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": ""}}
    content: Json = {"type": "web_fetch_result", "url": link.url, "published_at": None}
    error = {"type": "web_fetch_tool_result_error", "error_code": link.error}
    call = {"name": "deepseek_read_url", "input": {"action": "read_link", "url": link.url}}
    return [
        {"type": "server_tool_use", "id": call_id, "kind": "read_link", **call},
        {
            "type": "web_fetch_tool_result",
            "tool_use_id": call_id,
            "kind": "read_link",
            "content": error if link.error else content | {"content": page},
            "signature": hashlib.sha256(link.url.encode()).hexdigest(),
        },
    ]


def _counts(reply: Reply) -> Json:
    counts: Counter[str] = Counter()
    for action in reply.web:
        kind = "search" if isinstance(action, WebSearch) else "fetch"
        counts[f"web_{kind}_requests"] += 1
        counts[f"tool_{kind}"] += not action.error
    return dict(counts)


def as_one_message(events: list[Json]) -> Json:
    """Fold events into the body of a request that did not ask for a stream."""
    start, *middle, closing, _ = events
    content = []
    for opening, *deltas, _ in _split_blocks(middle):
        block = dict(opening["content_block"])
        for delta in (event["delta"] for event in deltas):
            if "citation" in delta:
                block.setdefault("citations", []).append(delta["citation"])
            for name in delta.keys() & {"text", "thinking", "signature", "partial_json"}:
                block[name] = block.get(name, "") + delta[name]
        if "partial_json" in block:
            block["input"] = parse_arguments(block.pop("partial_json")) or {}
        content.append(block)
    return {**start["message"], **closing["delta"], "content": content, "usage": closing["usage"]}
