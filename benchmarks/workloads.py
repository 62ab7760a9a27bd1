"""The work that is timed. Each workload returns its outputs, to be checked afterwards."""

import asyncio
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

THOUGHT = "I should write it. " * 10
WHOLE = {"reply_mode": "whole"}
SIGNATURE = "s" * 36


@dataclass(frozen=True)
class Workload:
    name: str
    label: str
    prepare: Callable  # (model, runner, size) -> the function to time
    size: int
    tokens: int | None = None  # of the reply, where that is not what `size` counts
    kind: str = "text"
    repeats: int = 1
    settings: Mapping = field(default_factory=dict)  # of our client


def tool(name):
    properties = {
        "text": {"type": "string", "description": "What to write, in full."},
        "path": {"type": "string", "description": "Where to write it."},
        "mode": {"type": "string", "enum": ["append", "replace"]},
    }
    parameters = {"type": "object", "properties": properties, "required": ["text"]}
    function = {"name": name, "description": "Write text to a file.", "parameters": parameters}
    return {"type": "function", "function": function}


def stream(model, runner, size):
    return lambda: ["".join([chunk.content for chunk in model.stream("Go.") if chunk.content])]


async def read_astream(model):
    return "".join([chunk.content async for chunk in model.astream("Go.") if chunk.content])


def astream(model, runner, size):
    return lambda: [runner.run(read_astream(model))]


def concurrent(model, runner, size):
    async def read_all():
        return await asyncio.gather(*(read_astream(model) for _ in range(size)))

    return lambda: runner.run(read_all())


def tool_call(model, runner, size):
    bound = model.bind_tools([tool("write")])

    def work():
        parts = [part["args"] for chunk in bound.stream("Go.") for part in chunk.tool_call_chunks]
        return [json.loads("".join(filter(None, parts)))["text"]]

    return work


def invoke(model, runner, size):
    return lambda: [model.invoke("Go.").text]


def plain_history(model, runner, size):
    """The very same messages for every client, with no reasoning."""
    return _continue_thread(model, size, _plain)


def own_history(model, runner, size):
    """A thinking agent's thread, with each reply in the shape that the client itself stores."""
    shapes = {"ChatDeepSeekMessages": _with_envelope, "ChatAnthropic": _with_blocks}
    return _continue_thread(model, size, shapes.get(type(model).__name__, _with_reasoning))


def _continue_thread(model, size, reply):
    bound = model.bind_tools([tool(f"write_{number}") for number in range(30)])
    history = []
    for step in range(size // 4):
        arguments = {"text": "note " * 20, "path": "notes.md"}
        history += [
            HumanMessage("Please write this down. " * 5),
            reply("", [{"name": "write_0", "args": arguments, "id": f"call_{step}"}]),
            ToolMessage("ok " * 100, tool_call_id=f"call_{step}"),
            reply("It is written. " * 10, []),
        ]
    history[-1] = HumanMessage("Go.")
    return lambda: [bound.invoke(history).text]


def _plain(text, calls):
    return AIMessage(text, tool_calls=calls)


def _with_reasoning(text, calls):
    return AIMessage(text, tool_calls=calls, additional_kwargs={"reasoning_content": THOUGHT})


def _with_envelope(text, calls):
    blocks = [{"kind": "thinking", "length": len(THOUGHT), "signature": SIGNATURE}]
    blocks += [{"kind": "text", "length": len(text)}] if text else []
    blocks += [{"kind": "tool_use", "id": call["id"]} for call in calls]
    message = _with_reasoning(text, calls)
    envelope = {"version": 1, "protocol": "messages", "model": "deepseek-flash", "blocks": blocks}
    message.additional_kwargs["deepseek_replay"] = envelope
    return message


def _with_blocks(text, calls):
    blocks = [{"type": "thinking", "thinking": THOUGHT, "signature": SIGNATURE}]
    blocks += [{"type": "text", "text": text}] if text else []
    blocks += [
        {"type": "tool_use", "id": call["id"], "name": call["name"], "input": call["args"]}
        for call in calls
    ]
    return AIMessage(blocks, tool_calls=calls, response_metadata={"model_provider": "anthropic"})


WORKLOADS = [
    Workload("stream", "`stream`, 3,000 deltas", stream, 3000),
    Workload("astream", "`astream`, 3,000 deltas", astream, 3000),
    Workload("call", "One tool call in 3,000 fragments", tool_call, 3000, kind="call"),
    Workload("invoke", "`invoke`, 30 tokens, streamed", invoke, 30, repeats=20),
    Workload("whole", "`invoke`, 30 tokens, whole", invoke, 30, repeats=20, settings=WHOLE),
    Workload("history", "400 plain messages, 30 tools", plain_history, 400, 30, repeats=10),
    Workload("thread", "400 messages with thinking, 30 tools", own_history, 400, 30, repeats=10),
    Workload("concurrent", "100 concurrent `astream`s of 30 tokens", concurrent, 100, 30),
    Workload("long-invoke", "`invoke`, 3,000 tokens, streamed", invoke, 3000, repeats=3),
    Workload(
        "long-whole", "`invoke`, 3,000 tokens, whole", invoke, 3000, repeats=20, settings=WHOLE
    ),
]
