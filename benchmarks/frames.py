"""Replies built by DeepSeek's own code in both of its protocols, and a handler to replay them."""

import re
from functools import cache

from .loopback import END_OF_BODY, chunk, head

WORDS = (" the", " cat", " sat", " on", " a", " warm", " mat", ".")
CALL_OPENING = (
    '\n\n<｜DSML｜ calls>\n<｜DSML｜ invoke name="write">\n'
    '<｜DSML｜ parameter name="text" string="true">'
)
CALL_CLOSING = "</｜DSML｜ parameter>\n</｜DSML｜ invoke>\n</｜DSML｜ calls>"


def tokens(count):
    return [WORDS[index % len(WORDS)] for index in range(count)]


def expected_text(count):
    return "".join(tokens(count))


def _events(kind, count, *, messages):
    """Return the events for `count` tokens of text or of a call, and their protocol's class."""
    import deepseek_recipe as recipe  # only the server's process pays for this import

    schema = {"type": "object"}
    tool = {"name": "write", "input_schema": schema}
    if not messages:
        tool = {"type": "function", "function": {"name": "write", "parameters": schema}}
    body = {
        "model": "DeepSeek-V4.1-Flash",
        "messages": [{"role": "user", "content": "Go."}],
        "tools": [tool],
        "thinking": {"type": "disabled"},
        "stream": True,
    }
    protocol = recipe.MessagesRequest if messages else recipe.ChatCompletionRequest
    request = protocol(body).convert(recipe.ConversionOptions())
    generator = protocol.chunk_generator(request, "benchmark", "deepseek-flash")
    processor = recipe.StreamProcessor(generator, request.parsing_options)
    output = tokens(count) if kind == "text" else [CALL_OPENING, *tokens(count), CALL_CLOSING]
    steps = [
        recipe.InferenceChunk.ready(prompt_usage=recipe.PromptUsage(prompt_tokens=10)),
        *(recipe.InferenceChunk.text(token, 1) for token in output),
        recipe.InferenceChunk.finish(recipe.InferenceFinishReason.Stop),
    ]
    events = [event for step in steps for event in processor.push(step)]
    return events, recipe.MessagesResponse if messages else recipe.ChatCompletionResponse


def sse_frames(kind, count, *, messages):
    events, protocol = _events(kind, count, messages=messages)
    for event in events:
        name = protocol.sse_event_name(event)
        name_line = f"event: {name}\n" if name else ""
        yield f"{name_line}data: {event.to_json()}\n\n".encode()
    if done := protocol.sse_done_data():
        yield f"data: {done}\n\n".encode()


def whole_reply(kind, count, *, messages):
    events, protocol = _events(kind, count, messages=messages)
    message = protocol("benchmark", "deepseek-flash", 0, 10, 0)
    for event in events:
        message.accumulate(event)
    return message.to_json().encode()


@cache
def _response(kind, count, *, messages, stream):
    if stream:
        frames = sse_frames(kind, count, messages=messages)
        return head() + b"".join(map(chunk, frames)) + END_OF_BODY
    body = whole_reply(kind, count, messages=messages)
    return head(content_type="application/json") + chunk(body) + END_OF_BODY


async def replay(path, body, writer):
    """Answer `/KIND/COUNT/...` in the protocol that the rest of the path names."""
    _, kind, count, route = path.split("/", 3)
    stream = re.search(rb'"stream": ?true', body) is not None
    writer.write(_response(kind, int(count), messages=route.endswith("messages"), stream=stream))
