"""Writes tool calls and their results as wire blocks."""

from .._wire.blocks import ToolUseBlock, text_block
from .assistant import PastCall
from .content import ToolResult
from .media import Attachment
from .rounds import FAILED, AnsweredCall
from .tools import wire_name
from .turns import ToolResultBlock, UserBlock, UserContent
from .warnings import Warnings

_FOLLOWS = {
    "document": "[A document that the tool returned follows the tool results.]",
    "image": "[An image that the tool returned follows the tool results.]",
}


def write_calls(
    calls: list[AnsweredCall], warnings: Warnings, *, moves_images: bool
) -> tuple[list[ToolUseBlock], list[UserBlock]]:
    """Return the blocks that end an assistant turn, and those that start the next user turn."""
    uses: dict[str, ToolUseBlock] = {}
    results: list[UserBlock] = []
    moved: list[UserBlock] = []
    for call, result in calls:
        call_id = call.id if call.id and call.id not in uses else _new_id(call, uses, warnings)
        name, arguments = wire_name(call.name), call.arguments or {}
        uses[call_id] = {"type": "tool_use", "id": call_id, "name": name, "input": arguments}
        results.append(_result_block(result, call_id, moved, moves_images=moves_images))
    return list(uses.values()), results + moved


def write_stray_result(result: ToolResult, warnings: Warnings) -> list[UserContent]:
    """Return a result that answers no call, as labelled text."""
    problem = "is a tool result with no call before it"
    warnings.repair(result.position, problem, "it is sent as labelled text")
    tool = f"the tool {result.name!r}" if result.name else "a tool"
    label = f"[{'Error from' if result.failed else 'Result of'} an earlier call to {tool}]"
    return [text_block(label), *result.parts, text_block("[End of result]")]


def _new_id(call: PastCall, taken: dict[str, ToolUseBlock], warnings: Warnings) -> str:
    warnings.repair(call.position, "has a missing or repeated tool call id", "it gets a new one")
    call_id = f"{call.id or 'call'}_{call.position}_{len(taken)}"
    while call_id in taken:
        call_id += "_"
    return call_id


def _result_block(
    result: ToolResult, call_id: str, moved: list[UserBlock], *, moves_images: bool
) -> ToolResultBlock:
    """Build a result. The attachments that it cannot hold are added to `moved`."""
    if len(result.parts) == 1 and isinstance(result.parts[0], dict) and not result.failed:
        return {"type": "tool_result", "tool_use_id": call_id, "content": result.parts[0]["text"]}
    # The service ignores `is_error`, so the content has to say it.
    parts: list[UserContent] = [text_block(FAILED)] if result.failed else []
    for part in result.parts:
        if isinstance(part, Attachment) and (moves_images or part.kind == "document"):
            moved.append(part)
            part = text_block(_FOLLOWS[part.kind])
        parts.append(part)
    texts = [part["text"] for part in parts if isinstance(part, dict)]
    content = "\n\n".join(texts) if len(texts) == len(parts) else parts
    block: ToolResultBlock = {"type": "tool_result", "tool_use_id": call_id, "content": content}
    if result.failed:
        block["is_error"] = True
    return block
