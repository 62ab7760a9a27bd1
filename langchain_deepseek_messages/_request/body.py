"""Puts a request body together."""

from .._config.call_config import CallConfig
from .._wire.blocks import TextBlock, text_block, thinking_block
from .._wire.json import Json
from .history import Conversation
from .tool_choice import ToolChoice
from .tools import is_server_tool, wire_name
from .turns import SystemWireTurn, WireTurn

_NO_THINKING = thinking_block("")


def native_input(
    conversation: Conversation, choice: ToolChoice, config: CallConfig, *, thinking: bool
) -> Json:
    """Return the fields that the model reads: system, messages, tools and tool_choice."""
    tools = offered_tools(conversation.tools, choice)
    deferred = _deferred(tools, conversation.additions, choice) if config.tools_in_history else {}
    turns = list(map(_with_thinking, conversation.turns)) if thinking else conversation.turns
    fields = with_system(turns, conversation.prompts, deferred)
    if tools:
        fields["tools"] = [_declare(tool, deferred=tool["name"] in deferred) for tool in tools]
        if choice.mode != "auto":
            fields["tool_choice"] = _wire_choice(choice, thinking=thinking)
    return fields


def offered_tools(tools: list[Json], choice: ToolChoice) -> list[Json]:
    if choice.mode == "none":
        return tools
    allowed = set(choice.allowed)
    return [tool for tool in tools if tool["name"] in allowed or is_server_tool(tool)]


def with_system(
    turns: list[WireTurn], prompts: dict[int, str], added: dict[str, int | None]
) -> Json:
    """Return `system` and `messages`, with each update after the turn that it belongs to."""
    updates: dict[int, list[TextBlock | Json]] = {
        after: [text_block(prompt)] for after, prompt in prompts.items() if after
    }
    for name, after in added.items():
        if after:
            reference = {"type": "tool_reference", "name": wire_name(name)}
            updates.setdefault(after, []).append({"type": "tool_addition", "tool": reference})
    messages: list[WireTurn | SystemWireTurn] = list(turns)
    for after in sorted(updates, reverse=True):
        messages.insert(after, {"role": "system", "content": updates[after]})
    return {"system": prompts[0], "messages": messages} if prompts[0] else {"messages": messages}


def _with_thinking(turn: WireTurn) -> WireTurn:
    """Give an assistant turn an empty thinking block if it has none, or the service refuses it."""
    if turn["role"] != "assistant":
        return turn
    for block in turn["content"]:
        if block["type"] == "thinking":
            return turn
    return {"role": "assistant", "content": [_NO_THINKING, *turn["content"]]}


def _deferred(
    tools: list[Json], additions: dict[str, int], choice: ToolChoice
) -> dict[str, int | None]:
    """Map each deferred tool to the turn after which it is added, or to None if it is hidden."""
    clients = {tool["name"]: tool for tool in tools if not is_server_tool(tool)}
    deferred: dict[str, int | None] = {
        name: after for name, after in additions.items() if after and name in clients
    }
    if choice.mode != "forced":
        waiting = [name for name, tool in clients.items() if tool.get("defer_loading")]
        deferred |= {name: None for name in waiting if name not in additions}
    if clients and len(deferred) == len(clients):  # the service wants one that is not deferred
        del deferred[next(iter(clients))]
    return deferred


def _declare(tool: Json, *, deferred: bool) -> Json:
    if is_server_tool(tool):
        return tool
    declared: Json = {"name": wire_name(tool["name"])}
    declared |= {key: tool[key] for key in ("description", "input_schema") if key in tool}
    return declared | {"defer_loading": True} if deferred else declared


def _wire_choice(choice: ToolChoice, *, thinking: bool) -> Json:
    if choice.mode == "none":
        return {"type": "none"}
    if thinking:  # the service refuses to force a call while thinking
        return {"type": "auto"}
    if choice.mode == "forced":
        return {"type": "tool", "name": wire_name(choice.allowed[0])}
    return {"type": "any"}


def build_body(config: CallConfig, user_id: str | None, *, thinking: bool, max_tokens: int) -> Json:
    """Return the fields that come from the settings."""
    settings = config.settings
    optional = {
        "thinking": config.thinking_field(on=thinking),
        "output_config": {"effort": config.effort} if thinking and config.effort else None,
        "temperature": settings.temperature,
        "top_p": settings.top_p,
        "stop_sequences": settings.stop or None,
        "metadata": {"user_id": user_id} if user_id else None,
    }
    stream = settings.reply_mode == "stream"
    body = {"model": config.model.name, "max_tokens": max_tokens, "stream": stream}
    body |= {name: value for name, value in optional.items() if value is not None}
    for name, value in config.extra_fields.items():
        ours = body.get(name)
        body[name] = ours | value if isinstance(ours, dict) and isinstance(value, dict) else value
    return body
