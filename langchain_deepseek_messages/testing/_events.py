"""Turns a scripted reply into raw model output, and has DeepSeek's code make events of it."""

import json
import uuid
from collections.abc import Iterator
from typing import Any

import deepseek_recipe as recipe

from .._wire.json import Json
from ._judge import CHARACTERS_PER_TOKEN, Verdict
from ._script import Call, Reply, Request


def _raw_output(reply: Reply, request: Request, *, is_pro: bool, calls_are_open: bool) -> str:
    """Write the reply as the model would: reasoning, the answer, then calls in DSML."""
    tag = "｜DSML｜" if is_pro else "｜DSML｜ "
    wrapper = f"{tag}tool_calls" if is_pro else f"{tag}calls"
    calls = "".join(_invoke(call, tag) for call in reply.calls) + f"</{wrapper}>"
    if calls_are_open:
        return calls
    pieces = [reply.text] if isinstance(reply.text, str) else reply.text
    text = "".join(piece if isinstance(piece, str) else piece.text for piece in pieces)
    thinking = f"{reply.thinking}</think>" if request.thinking else ""
    return thinking + text + (f"\n\n<{wrapper}>\n{calls}" if reply.calls else "")


def _invoke(call: Call, tag: str) -> str:
    lines = [f'<{tag}invoke name="{call.name}">']
    arguments = {} if isinstance(call.arguments, str) else call.arguments
    for name, value in arguments.items():
        is_string = isinstance(value, str)
        written = value if is_string else json.dumps(value, ensure_ascii=False)
        opening = f'<{tag}parameter name="{name}" string="{str(is_string).lower()}">'
        lines.append(f"{opening}{written}</{tag}parameter>")
    return "\n".join([*lines, f"</{tag}invoke>\n"])


def generate(
    reply: Reply, request: Request, verdict: Verdict, limit: int | None
) -> tuple[list[Json], str]:
    """Return the events, and the raw output that they came from."""
    options = verdict.request.parsing_options
    # A script with no call for a forced request plays a backend that ignores the choice.
    options.starts_in_tool_calls = options.starts_in_tool_calls and bool(reply.calls)
    whole = _raw_output(
        reply, request, is_pro=verdict.is_pro, calls_are_open=options.starts_in_tool_calls
    )
    raw = whole[:limit][: verdict.max_tokens * CHARACTERS_PER_TOKEN]
    generator = recipe.MessagesRequest.chunk_generator(
        verdict.request, str(uuid.uuid4()), request.body["model"]
    )
    if reply.signature is not None:
        generator = generator.with_signature(reply.signature)
    processor = recipe.StreamProcessor(generator, options)
    chunks = _inference(raw, request, _finish_reason(reply, was_cut=raw != whole))
    events = [
        json.loads(event.to_json())
        for chunk in chunks
        if not processor.finished  # a stop sequence ends it early
        for event in processor.push(chunk)
    ]
    return list(_with_scripted_calls(events, iter(reply.calls))), raw


def _finish_reason(reply: Reply, *, was_cut: bool) -> recipe.InferenceFinishReason:
    if reply.refusal is not None:
        return recipe.InferenceFinishReason.ContentFilter
    return recipe.InferenceFinishReason.Length if was_cut else recipe.InferenceFinishReason.Stop


def _inference(
    raw: str, request: Request, reason: recipe.InferenceFinishReason
) -> Iterator[recipe.InferenceChunk]:
    usage = recipe.PromptUsage(
        prompt_tokens=len(request.prompt) // CHARACTERS_PER_TOKEN,
        prompt_cache_hit_tokens=request.cached_characters // CHARACTERS_PER_TOKEN,
    )
    yield recipe.InferenceChunk.ready(prompt_usage=usage)
    for token in tokens(raw):
        yield recipe.InferenceChunk.text(token, 1)
    yield recipe.InferenceChunk.finish(reason)


def tokens(text: str) -> list[str]:
    size = CHARACTERS_PER_TOKEN
    return [text[start : start + size] for start in range(0, len(text), size)]


def _with_scripted_calls(events: list[Json], calls: Iterator[Call]) -> Iterator[Json]:
    """Put in the ids and literal arguments that the script gives, which DSML cannot express."""
    literal: Any = None
    for event in events:
        if event.get("content_block", {}).get("type") == "tool_use":
            call = next(calls, Call(""))
            event["content_block"]["id"] = call.id or event["content_block"]["id"]
            literal = call.arguments
        elif isinstance(literal, str) and "partial_json" in event.get("delta", {}):
            for token in tokens(literal):
                yield {**event, "delta": {**event["delta"], "partial_json": token}}
            literal = ""
            continue
        yield event
