"""The work that is timed. Each workload returns its outputs, to be checked after the clock stops."""

import asyncio
import json
from collections.abc import Callable
from dataclasses import dataclass

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage


@dataclass(frozen=True)
class Workload:
    name: str
    label: str
    target: float | None
    prepare: Callable  # (model, runner, size) -> the function to time
    size: int
    tokens: int | None = None  # of the reply, where that is not what `size` counts
    kind: str = "text"
    repeats: int = 1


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


async def _read(model):
    return "".join([chunk.content async for chunk in model.astream("Go.") if chunk.content])


def astream(model, runner, size):
    return lambda: [runner.run(_read(model))]


def concurrent(model, runner, size):
    async def read_all():
        return await asyncio.gather(*(_read(model) for _ in range(size)))

    return lambda: runner.run(read_all())


def tool_call(model, runner, size):
    bound = model.bind_tools([tool("write")])

    def work():
        parts = [part["args"] for chunk in bound.stream("Go.") for part in chunk.tool_call_chunks]
        return [json.loads("".join(filter(None, parts)))["text"]]

    return work


def invoke(model, runner, size):
    return lambda: [model.invoke("Go.").text]


def long_history(model, runner, size):
    """An agent's thread. Each client's own extras are there: for us, an envelope to replay."""
    bound = model.bind_tools([tool(f"write_{number}") for number in range(30)])
    keeps_envelopes = type(model).__name__ == "ChatDeepSeekMessages"
    history = [m for step in range(size // 4) for m in _step(step, envelopes=keeps_envelopes)]
    history = [*history[:-1], HumanMessage("Go.")]
    return lambda: [bound.invoke(history).text]


def _step(step, *, envelopes):
    thought, answer, call_id = "I should write it. " * 10, "It is written. " * 10, f"call_{step}"

    def extras(last_block):
        blocks = [{"kind": "thinking", "length": len(thought), "signature": "s" * 36}, last_block]
        envelope = {"version": 1, "protocol": "messages", "model": "deepseek-flash"}
        replay = {"deepseek_replay": {**envelope, "blocks": blocks}} if envelopes else {}
        return {"reasoning_content": thought, **replay}

    call = {"name": "write_0", "args": {"text": "note " * 20, "path": "notes.md"}, "id": call_id}
    return [
        HumanMessage("Please write this down. " * 5),
        AIMessage(
            "", tool_calls=[call], additional_kwargs=extras({"kind": "tool_use", "id": call_id})
        ),
        ToolMessage("ok " * 100, tool_call_id=call_id),
        AIMessage(answer, additional_kwargs=extras({"kind": "text", "length": len(answer)})),
    ]


WORKLOADS = [
    Workload("stream", "`stream`, 3,000 deltas", 0.5, stream, 3000),
    Workload("astream", "`astream`, 3,000 deltas", 0.5, astream, 3000),
    Workload("call", "One tool call in 3,000 fragments", 0.6, tool_call, 3000, kind="call"),
    Workload("invoke", "`invoke`, 30-token reply", 1.0, invoke, 30, repeats=50),
    Workload(
        "history", "`invoke`, 400 messages and 30 tools", 0.4, long_history, 400, 30, repeats=10
    ),
    Workload("concurrent", "100 concurrent `astream`s of 30 tokens", 0.5, concurrent, 100, 30),
    Workload("long-invoke", "`invoke`, 3,000-token reply", None, invoke, 3000, repeats=5),
]
