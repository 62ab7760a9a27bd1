"""The rules that DeepSeek's code does not know yet: extended mode, and reminders.

They follow DeepSeek's documentation and public reports of its errors.
"""

from collections.abc import Iterator
from typing import Any

from .._wire.json import Json, option_of
from ._outgoing import RejectedError, list_at, type_of

_REMINDER_PARTS = 5


def is_extended(body: Any) -> bool:
    if not isinstance(body, dict):
        return False
    has_high_safety = option_of(body, "safety_check", "level") == "high"
    return _has_web_tools(body) or _has_title(body) or has_high_safety


def _has_web_tools(body: Json) -> bool:
    return any(type_of(tool).startswith("deepseek_") for tool in list_at(body, "tools"))


def _has_title(body: Json) -> bool:
    return option_of(body, "title", "enabled") is True


def check_extended_mode(body: Json, *, thinking: bool, is_pro: bool) -> None:
    tools, has_web, has_title = list_at(body, "tools"), _has_web_tools(body), _has_title(body)
    safety = option_of(body, "safety_check", "level") or "low"
    if safety not in ("low", "high"):
        raise RejectedError("safety_check.level must be low or high")
    if not is_extended(body):
        return
    if is_pro and (has_web or has_title):
        raise RejectedError("Web tools and title are not supported by this model")
    features = "web tools, title or safety_check"
    if not thinking and any("input_schema" in tool for tool in tools):
        raise RejectedError(
            f"client tools can only be used together with {features} in thinking mode"
        )
    if (
        safety == "high"
        and not has_web
        and option_of(body, "tool_choice", "type") in ("any", "tool")
    ):
        raise RejectedError("tool_choice must be auto or none with safety_check")
    if any(tool.get("defer_loading") for tool in tools):
        raise RejectedError(f"`defer_loading` cannot be used together with {features}")
    if any(type_of(block) != "text" for block in _blocks_in_results(body)):
        raise RejectedError(
            f"only text content is supported in `tool_result` blocks with {features}"
        )


def rewrite_reminders(messages: list[Any]) -> None:
    """Check each reminder, and make it user text, which DeepSeek's code can render."""
    for message, following in zip(messages, [*messages[1:], None], strict=False):
        match message:
            case {"role": "latest_reminder", "content": str(text)}:
                is_result = any(type_of(b) == "tool_result" for b in list_at(following, "content"))
                if (following or {}).get("role") != "user" or is_result:
                    raise RejectedError("latest_reminder must be directly before a user message")
                if text.count(",") < _REMINDER_PARTS - 1:
                    raise RejectedError("latest_reminder must have five comma-separated parts")
                message["role"] = "user"


def _blocks_in_results(body: Json) -> Iterator[Any]:
    for message in list_at(body, "messages"):
        for block in list_at(message, "content"):
            if type_of(block) == "tool_result":
                yield from list_at(block, "content")
