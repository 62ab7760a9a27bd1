"""Shared tools, hand-written streams, and every route by which a reply can reach its caller."""

import asyncio
import base64
import io
import json
import random
import warnings
from contextlib import contextmanager

import httpx
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from PIL import Image

from langchain_deepseek_messages import ChatDeepSeekMessages, DeepSeekWarning
from langchain_deepseek_messages.testing import Emulator

KEY = "sk-0123456789abcdef"
THREAD = {"configurable": {"thread_id": "1"}}


def get_weather(city: str) -> str:
    """Get the weather."""
    return f"Sunny in {city}."


def get_time() -> str:
    """Get the time."""
    return "Noon."


def calling(*ids, text="", name="get_weather", **fields):
    calls = [{"name": name, "args": {"city": "Oslo"}, "id": call_id} for call_id in ids]
    return AIMessage(text, tool_calls=calls, **fields)


def result(call_id, content=None, **fields):
    return ToolMessage(
        f"result {call_id}" if content is None else content, tool_call_id=call_id, **fields
    )


def sent(messages, tools=(get_weather,), call=None, **settings):
    """Return the request that these messages lead to, once DeepSeek's parser has accepted it."""
    emulator = Emulator(["Done."])
    emulator.chat_model(**settings).bind_tools(tools).invoke(messages, **call or {})
    return emulator.requests[0]


def shape(request):
    """Summarize a request's turns, as in `user: tool_result text`."""
    return [
        f"{turn['role']}: {' '.join(block['type'] for block in turn['content'])}"
        for turn in request.body["messages"]
    ]


@contextmanager
def quietly():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeepSeekWarning)
        yield


def picture(width=8, height=8, kind="PNG", seed=0, mode="RGB", **options):
    """Noise, which does not compress."""
    size = len(Image.new(mode, (1, 1)).tobytes()) * width * height
    image = Image.frombytes(mode, (width, height), random.Random(seed).randbytes(size))
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def b64(data):
    return base64.b64encode(data).decode()


def image_block(data):
    return {"type": "image", "base64": b64(data), "mime_type": "image/png"}


def start(**usage):
    message = {"id": "m1", "model": "deepseek-flash", "usage": {"input_tokens": 3, **usage}}
    return {"type": "message_start", "message": message}


def opening(index, **content):
    return {"type": "content_block_start", "index": index, "content_block": content}


def delta(index, kind, **fields):
    return {"type": "content_block_delta", "index": index, "delta": {"type": kind, **fields}}


def closing(index):
    return {"type": "content_block_stop", "index": index}


def text(index, *pieces):
    deltas = [delta(index, "text_delta", text=piece) for piece in pieces]
    return [opening(index, type="text", text=""), *deltas, closing(index)]


def thinking(index, thought, signature):
    return [
        opening(index, type="thinking", thinking="", signature=""),
        delta(index, "thinking_delta", thinking=thought),
        delta(index, "signature_delta", signature=signature),
        closing(index),
    ]


def tool_use(index, call_id, *fragments, name="get_weather"):
    deltas = [delta(index, "input_json_delta", partial_json=part) for part in fragments]
    return [
        opening(index, type="tool_use", id=call_id, name=name, input={}),
        *deltas,
        closing(index),
    ]


def end(reason="end_turn", **usage):
    final = {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}
    return [final, {"type": "message_stop"}]


def sse(events):
    return "".join(f"event: x\ndata: {json.dumps(event)}\n\n" for event in events).encode()


HELLO = [start(), *text(0, "Hel", "lo"), *end(output_tokens=2)]


class Pieces(httpx.SyncByteStream, httpx.AsyncByteStream):
    def __init__(self, pieces):
        self._pieces = pieces

    def __iter__(self):
        yield from self._pieces

    async def __aiter__(self):
        for piece in self._pieces:
            yield piece


def streamed(pieces, **headers):
    headers = {"content-type": "text/event-stream", **headers}
    return httpx.Response(200, headers=headers, stream=Pieces(pieces))


def mocked(handler, **settings):
    transport = httpx.MockTransport(handler)
    defaults = {
        "api_key": KEY,
        "max_retries": 0,
        "http_client": httpx.Client(transport=transport),
        "http_async_client": httpx.AsyncClient(transport=transport),
    }
    return ChatDeepSeekMessages(**defaults | settings)


def replaying(events, **settings):
    """A model that gets these events, one to a read, for every request."""
    return mocked(lambda request: streamed([sse([event]) for event in events]), **settings)


def _graph(model, checkpointer=None):
    graph = StateGraph(MessagesState)
    graph.add_node("model", _model_node(model))
    graph.add_edge(START, "model")
    return graph.compile(checkpointer=checkpointer)


def _model_node(model):
    async def acall(state):
        return {"messages": [await model.ainvoke(state["messages"])]}

    return RunnableLambda(lambda state: {"messages": [model.invoke(state["messages"])]}, acall)


def add_up(chunks):
    return sum(chunks[1:], chunks[0])


def _graph_messages(model, messages):
    parts = list(_graph(model).stream({"messages": messages}, stream_mode=["messages", "values"]))
    return parts[-1][1]["messages"][-1]


def _checkpoint(model, messages):
    with SqliteSaver.from_conn_string(":memory:") as saver:
        _graph(model, saver).invoke({"messages": messages}, THREAD)
        return _graph(model, saver).get_state(THREAD).values["messages"][-1]


async def _astream(model, messages):
    return add_up([chunk async for chunk in model.astream(messages)])


async def _aevents_v2(model, messages):
    events = [event async for event in model.astream_events(messages, version="v2")]
    return events[-1]["data"]["output"]


async def _aevents_v3(model, messages):
    return await (await model.astream_events(messages, version="v3")).output


async def _agraph_messages(model, messages):
    stream = _graph(model).astream({"messages": messages}, stream_mode=["messages", "values"])
    return [part async for part in stream][-1][1]["messages"][-1]


async def _acheckpoint(model, messages):
    async with AsyncSqliteSaver.from_conn_string(":memory:") as saver:
        await _graph(model, saver).ainvoke({"messages": messages}, THREAD)
        return (await _graph(model, saver).aget_state(THREAD)).values["messages"][-1]


def _in_loop(route):
    return lambda model, messages: asyncio.run(route(model, messages))


ROUTES = {
    "invoke": lambda model, messages: model.invoke(messages),
    "stream": lambda model, messages: add_up(list(model.stream(messages))),
    "events_v3": lambda model, messages: model.stream_events(messages, version="v3").output,
    "graph_messages": _graph_messages,
    "checkpoint": _checkpoint,
    "ainvoke": _in_loop(lambda model, messages: model.ainvoke(messages)),
    "astream": _in_loop(_astream),
    "aevents_v2": _in_loop(_aevents_v2),
    "aevents_v3": _in_loop(_aevents_v3),
    "agraph_messages": _in_loop(_agraph_messages),
    "acheckpoint": _in_loop(_acheckpoint),
}
QUICK_ROUTES = [ROUTES[name] for name in ("invoke", "stream", "events_v3")]
