"""Makes one call, and checks how it ended."""

import asyncio
import json
from contextlib import closing
from itertools import islice

from langchain_core.messages.ai import add_ai_message_chunks

from langchain_deepseek_messages import DeepSeekError

from .plan import TOKENS

ANSWERED, CANCELLED = "answered", "cancelled"
STALL_TIMEOUT = 2
LATEST_CANCELLATION = 3


class SoakError(AssertionError):
    pass


def require(condition, problem):
    if not condition:
        raise SoakError(problem)


def call(model, plan):
    """A thread cannot be cancelled, so its way to leave is to abandon a stream."""
    chunks = []
    try:
        if not plan.streams:
            return _answered(plan, model.invoke(str(plan.number), **_settings(plan)))
        with closing(model.stream(str(plan.number), **_settings(plan))) as stream:
            wanted = None if plan.leaves is None else 1 + int(plan.leaves * TOKENS)
            chunks += islice(stream, wanted)
    except DeepSeekError as error:
        return _failed(plan, chunks, error)
    return CANCELLED if len(chunks) == wanted else _answered(plan, add_ai_message_chunks(*chunks))


async def acall(model, plan):
    chunks = []
    try:
        async with asyncio.timeout(plan.leaves and plan.leaves**3 * LATEST_CANCELLATION):
            if not plan.streams:
                return _answered(plan, await model.ainvoke(str(plan.number), **_settings(plan)))
            async for chunk in model.astream(str(plan.number), **_settings(plan)):
                chunks.append(chunk)
    except DeepSeekError as error:
        return _failed(plan, chunks, error)
    except TimeoutError:
        require(plan.leaves is not None, f"{plan} raised a bare TimeoutError")
        return CANCELLED
    return _answered(plan, add_ai_message_chunks(*chunks))


def _settings(plan):
    return {"timeout": STALL_TIMEOUT} if plan.stalls else {}


def _answered(plan, message):
    said = [message.text, *(call["args"] for call in message.tool_calls)]
    expected = [plan.answer] if plan.kind == "text" else ["", {"text": plan.answer}]
    require(said == expected, f"{plan} was answered with {said}")
    return ANSWERED


def _failed(plan, chunks, error):
    require(plan.may_fail and error.is_retryable, f"{plan} raised {error!r}")
    if chunks:
        shown = add_ai_message_chunks(*chunks)
        require(plan.answer.startswith(shown.text), f"{plan} showed {shown.text!r}")
        for made in shown.tool_calls:
            is_whole = made["args"] == {"text": plan.answer}
            require(is_whole, f"{plan} left a runnable cut call: {json.dumps(made)}")
    return error.code
