"""Tool definitions in one shape, and names that the service accepts."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from .._support.warn import warn
from .._wire.json import Json
from .._wire.web import DEEPSEEK_WEB_TOOLS, server_tool_type
from ..errors import InvalidRequestError, SettingsWarning
from .claude_tools import spell_out_claude_tool
from .schemas.definitions import Definition, read_definition
from .schemas.repair import RepairedSchema, as_list

_VALID_NAME = re.compile(r"[a-zA-Z0-9_-]{1,128}")
_ALIAS_ENDING = re.compile(r"__[0-9a-f]{16}$")


class Tools(list[Json]):
    """Tools that are already normalized, so that a call need not do it again.

    A client tool has its own `name`, an `input_schema`, and perhaps a `description` and
    `defer_loading`. Only a server tool has a `type`.
    """


def normalize_tools(tools: Iterable[Any] | None) -> Tools:
    if isinstance(tools, Tools):
        return tools
    if isinstance(tools, str | Mapping) or not isinstance(tools, Iterable | None):
        raise InvalidRequestError("tools must be a list.")
    by_name: dict[str, Json] = {}
    for position, given in enumerate(tools or ()):
        tool = normalize_tool(given, f"tools[{position}]")
        first = by_name.setdefault(tool["name"], tool)
        if first is not tool and _untitled(first) != _untitled(tool):
            raise InvalidRequestError(f"tools has two different tools named {tool['name']!r}.")
    return Tools(by_name.values())


def _untitled(value: Any) -> Any:
    """Copy a tool without titles, so that a class compares equal to its own JSON Schema."""
    if not isinstance(value, dict):
        return list(map(_untitled, value)) if isinstance(value, list) else value
    return {
        key: _untitled(item)
        for key, item in value.items()
        if not (key == "title" and isinstance(item, str))
    }


def normalize_tool(tool: Any, label: str) -> Json:
    if server_tool := _server_tool(tool):
        return server_tool
    name, description, schema = define(spell_out_claude_tool(tool), label)
    if not name or not isinstance(name, str):
        raise InvalidRequestError(f"{label} has no name.")
    if not isinstance(schema, dict) or not describes_object(schema):
        raise InvalidRequestError(f"{label}: a tool's parameters must be the schema of an object.")
    normalized: Json = {"name": name}
    if description:
        normalized["description"] = str(description)
    normalized["input_schema"] = repair_schema(schema, name).schema | {"type": "object"}
    normalized["input_schema"].setdefault("properties", {})
    if is_deferred(tool):
        normalized["defer_loading"] = True
    return normalized


def is_deferred(tool: Any) -> bool:
    options = tool if isinstance(tool, dict) else getattr(tool, "extras", None)
    return isinstance(options, dict) and bool(options.get("defer_loading"))


def _server_tool(tool: Any) -> Json | None:
    kind = server_tool_type(tool)
    if kind is None:
        return None
    given = tool if isinstance(tool, dict) else {"type": kind}
    name = (given.get("name") or kind) if kind in DEEPSEEK_WEB_TOOLS else "web_search"
    return {**given, "name": name}


def define(tool: Any, label: str) -> Definition:
    """Read a client tool, or raise an error that starts with `label`."""
    match tool:
        case {"function": dict()}:
            pass
        case {"type": str(kind)} if kind.lower() not in ("function", "custom", "object"):
            raise InvalidRequestError(
                f"{label} is of type {kind[:40]!r}, which DeepSeek does not have. Its server tools "
                "are deepseek_web_search, deepseek_read_url and web_search_20250305."
            )
    try:
        return read_definition(tool)
    except (AttributeError, KeyError, NameError, RuntimeError, TypeError, ValueError) as cause:
        raise InvalidRequestError(f"{label} cannot be used as a tool: {cause}") from cause


def repair_schema(schema: Json, name: str) -> RepairedSchema:
    repaired = RepairedSchema(schema)
    if repaired.faults:
        places = ", ".join(repaired.faults[:5])
        warn(
            f"The schema of {name[:128]!r} is not valid at {places}. A repaired copy is sent.",
            SettingsWarning,
        )
    return repaired


def describes_object(schema: Json) -> bool:
    return any(
        str(kind).lower() in ("object", "dict") for kind in as_list(schema.get("type") or "object")
    )


def is_server_tool(tool: Json) -> bool:
    return "type" in tool


def client_tool_names(tools: Iterable[Json]) -> tuple[str, ...]:
    return tuple(tool["name"] for tool in tools if not is_server_tool(tool))


@lru_cache(maxsize=4096)
def wire_name(name: str) -> str:
    """Return the name itself if it is valid, or else an alias that depends on it alone."""
    # A name that looks like an alias gets one too, so it can never equal another tool's.
    if _VALID_NAME.fullmatch(name) and not _ALIAS_ENDING.search(name):
        return name
    readable = re.sub(r"[^a-zA-Z0-9_-]+", "_", name)[:46].strip("_") or "tool"
    return f"{readable}__{hashlib.sha256(name.encode(errors='surrogatepass')).hexdigest()[:16]}"
