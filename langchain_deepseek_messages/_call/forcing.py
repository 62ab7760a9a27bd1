"""The pieces with which a forced tool choice is made a guarantee."""

from .._request.tool_choice import ToolChoice
from .._request.tools import wire_name
from .._response.message import CallResult
from .._response.reply import ModelReply
from .._wire.json import Json
from ..errors import ContentRefusedError, ToolChoiceError

_PICKER_NAME = "choose_next_tool"


def has_call(reply: ModelReply) -> bool:
    return any(call.error is None for call in reply.calls)


def reminder(choice: ToolChoice) -> str:
    names = ", ".join(map(wire_name, choice.allowed))
    return f"Your reply must be a tool call, not prose. Call one of these tools now: {names}."


def picker_tool(tools: list[Json], choice: ToolChoice) -> Json:
    """Build a tool whose argument chooses among several, since only one tool can be forced."""
    name, taken = _PICKER_NAME, {tool["name"] for tool in tools}
    while name in taken:
        name += "_"
    # When a tool is named the model is shown no others, so they are described here.
    options = {
        wire_name(tool["name"]): tool.get("description", "")
        for tool in tools
        if tool["name"] in choice.allowed
    }
    listing = "\n".join(f"- {option}: {description}" for option, description in options.items())
    return {
        "name": name,
        "description": f"Choose the tool to call next, out of:\n{listing}",
        "input_schema": {
            "type": "object",
            "properties": {"name": {"type": "string", "enum": list(options)}},
            "required": ["name"],
        },
    }


def picked_name(reply: ModelReply, choice: ToolChoice) -> str | None:
    picks = [call.arguments.get("name") for call in reply.calls if call.error is None]
    return next((name for name in choice.allowed if wire_name(name) in picks), None)


def check_called(result: CallResult) -> None:
    """Raise unless the last reply has a call that can run."""
    reply = result.replies[-1]
    if has_call(reply):
        return
    kind = ContentRefusedError if reply.stop_reason == "refusal" else ToolChoiceError
    raise kind(
        f"A tool call was required, but {_what_happened(reply)}",
        status_code=200,
        request_id=reply.request_id,
        raw_message=result.to_message(),
    )


def _what_happened(reply: ModelReply) -> str:
    if reply.stop_reason == "refusal":
        return "the reply was refused. Change the content that moderation refused."
    if reply.stop_reason == "max_tokens":
        return "the reply was cut off at max_tokens. Raise max_tokens."
    if reply.calls:
        return f"the model made no valid one. {reply.calls[-1].error} Try again."
    return 'the model made none. Try again. A backend that drops tools needs tool_mode="prompt".'
