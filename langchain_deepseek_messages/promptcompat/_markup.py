"""How tools, calls, results and reasoning are written as text."""

import re
from collections.abc import Iterable, Sequence

from .._request.tool_choice import ToolChoice
from .._wire.blocks import AssistantBlock
from .._wire.json import Json, encode

REASONING_OPEN, REASONING_CLOSE = "[reasoning_content]", "[/reasoning_content]"
CALL_OPEN, CALL_CLOSE = "<tool_call name", "</tool_call>"
RESULT_CLOSE = "</tool_result>"
TURN_OPEN = "[turn:"

THINKING_PREAMBLE = (
    "Think before you answer. Any reasoning that you write out goes first, between "
    f"{REASONING_OPEN} and {REASONING_CLOSE}."
)
_CALL_INSTRUCTIONS = f"""\
To call a tool, write this on a line of its own, and never inside a code fence:
{CALL_OPEN}="TOOL_NAME">{{"parameter":"value"}}{CALL_CLOSE}
The arguments are one JSON object that matches the tool's parameters. Write one such line for each \
call, then stop: the results come back to you in <tool_result> elements."""
_DEMANDS = {
    "auto": "If no tool is needed, answer directly.",
    "required": "You must call at least one of these tools now.",
    "forced": "You must call this tool now.",
}

# The first character of our own markup, and of special tokens such as <｜User｜> and <|im_end|>.
_MARKUP_START = re.compile(
    r"<(?=[\s/]{0,8}(?:tool_call|tool_result|think\b)|/?[|｜]{1,2}\w)"
    r"|\[(?=[\s/]{0,8}(?:turn\s{0,8}:\s{0,8}[a-z]|reasoning_content))",
    re.IGNORECASE,
)


def escape(text: str) -> str:
    """Keep text readable, but unable to pose as a turn, a call or a result."""
    return _MARKUP_START.sub(lambda start: "&lt;" if start[0] == "<" else "&#91;", text)


def _json(value: object) -> str:
    """Compact JSON, in which markup is spelled with escapes that decode to the same value."""
    return _MARKUP_START.sub(lambda start: f"\\u{ord(start[0]):04x}", encode(value).decode())


def _name_attribute(name: str) -> str:
    return _json(name).replace(">", "\\u003e")


def paragraphs(texts: Iterable[str]) -> str:
    return "\n\n".join(filter(None, texts))


def describe_tools(tools: Sequence[Json], choice: ToolChoice) -> str:
    """Describe `tools`, which are the allowed ones."""
    if not tools:
        return ""
    blocks = [
        f"Tool: {escape(' '.join(tool['name'].splitlines()))}\n"
        f"Description: {escape(tool.get('description', 'No description.'))}\n"
        f"Parameters: {_json(tool['input_schema'])}"
        for tool in tools
    ]
    instructions = f"{_CALL_INSTRUCTIONS} {_DEMANDS[choice.mode]}"
    return paragraphs(["You have access to these tools:", *blocks, instructions])


def assistant_text(blocks: Sequence[AssistantBlock]) -> str:
    """Write thinking, text and tool_use blocks as we ask the model to write them."""
    reasoning = escape(
        paragraphs(block["thinking"] for block in blocks if block["type"] == "thinking")
    )
    text = escape(paragraphs(block["text"] for block in blocks if block["type"] == "text"))
    calls = [
        f"{CALL_OPEN}={_name_attribute(block['name'])}>{_json(block['input'])}{CALL_CLOSE}"
        for block in blocks
        if block["type"] == "tool_use"
    ]
    if calls:
        text = text.removesuffix("\n")
    labelled = f"{REASONING_OPEN}{reasoning}{REASONING_CLOSE}" if reasoning else ""
    return "\n".join(filter(None, [labelled, text, *calls]))


def result_open(name: str) -> str:
    return f"<tool_result name={_name_attribute(name)}>" if name else "<tool_result>"


def result_text(name: str, text: str) -> str:
    return f"{result_open(name)}\n{escape(text)}\n{RESULT_CLOSE}"
