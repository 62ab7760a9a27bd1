"""Tool definitions in one shape, and names that the service accepts."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from .._support.reporting import warn
from .._wire.blocks import DEEPSEEK_WEB_TOOLS, server_tool_type
from .._wire.json import Json
from ..errors import InvalidRequestError, SettingsWarning
from .schemas.definitions import Definition, read_definition
from .schemas.repair import RepairedSchema, as_list

_VALID_NAME = re.compile(r"[a-zA-Z0-9_-]{1,128}")
_ALIAS_ENDING = re.compile(r"__[0-9a-f]{16}$")

# Claude knows its bash, editor and memory tools by their type alone. Other models need the
# arguments, which here are those that LangChain's middleware acts on. It ignores `view_range`.
_SHELL_SCHEMA = {
    "type": "object",
    "properties": {
        "command": {"type": "string", "description": "The command to run."},
        "restart": {"type": "boolean", "description": "Restart the shell. Give no command."},
    },
    "minProperties": 1,
}
_FILE_SCHEMA = {
    "type": "object",
    "properties": {
        "command": {
            "type": "string",
            "enum": ["view", "create", "str_replace", "insert", "delete", "rename"],
        },
        "path": {"type": "string", "description": "The path of the file."},
        "file_text": {"type": "string", "description": "For create: the whole content."},
        "old_str": {"type": "string", "description": "For str_replace: the exact text to replace."},
        "new_str": {"type": "string", "description": "For str_replace and insert: the new text."},
        "insert_line": {
            "type": "integer",
            "description": "For insert: the line to insert after, or 0 for the start.",
        },
        "new_path": {"type": "string", "description": "For rename: the new path."},
    },
    "required": ["command", "path"],
}
_NEEDED_BY_COMMAND = {
    "create": ["file_text"],
    "str_replace": ["old_str"],
    "insert": ["insert_line", "new_str"],
    "rename": ["new_path"],
}
_DEFINITIONS: dict[str, Json] = {
    "bash": {
        "description": "Run a command in a bash shell, which keeps its state between calls.",
        "input_schema": _SHELL_SCHEMA,
    },
    "text_editor": {
        "description": "View, create and edit text files.",
        "input_schema": _FILE_SCHEMA,
    },
    "memory": {
        "description": "Read and write your notes, which are files under /memories.",
        "input_schema": _FILE_SCHEMA,
    },
}


class Tools(list[Json]):
    """Tools that are already normalized, so that a call need not do it again.

    A client tool has its own `name`, an `input_schema`, and perhaps a `description` and
    `defer_loading`. Only a server tool has a `type`. Two more keys are for us, and are not sent:
    `strict` has a call's arguments validated, and `unicode_patterns` has `\\w` and `\\d` read as
    pydantic reads them.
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
        if first is not tool and _as_sent(first) != _as_sent(tool):
            raise InvalidRequestError(f"tools has two different tools named {tool['name']!r}.")
        if "strict" in tool:
            first["strict"] = tool["strict"]
    return Tools(by_name.values())


def _as_sent(tool: Json) -> Any:
    return _untitled({key: tool[key] for key in tool if key not in ("strict", "unicode_patterns")})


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
    name, description, schema, is_from_pydantic = define(spell_out_claude_tool(tool), label)
    if not name or not isinstance(name, str):
        raise InvalidRequestError(f"{label} has no name.")
    if not isinstance(schema, dict) or not describes_object(schema):
        raise InvalidRequestError(f"{label}: a tool's parameters must be the schema of an object.")
    normalized: Json = {"name": name}
    if description:
        normalized["description"] = str(description)
    repaired = repair_schema(schema, name)
    normalized["input_schema"] = repaired.schema | {"type": "object"}
    normalized["input_schema"].setdefault("properties", {})
    if is_deferred(tool):
        normalized["defer_loading"] = True
    if _has_option(tool, "strict"):
        normalized["strict"] = True
    if repaired.has_patterns and (is_from_pydantic or _has_option(tool, "unicode_patterns")):
        normalized["unicode_patterns"] = True
    return normalized


def is_deferred(tool: Any) -> bool:
    return _has_option(tool, "defer_loading")


def _has_option(tool: Any, name: str) -> bool:
    """Look in a definition, in the one that it wraps, or in a LangChain tool's `extras`."""
    options = tool if isinstance(tool, Mapping) else getattr(tool, "extras", None)
    if not isinstance(options, Mapping):
        return False
    wrapped = options.get("function") or options.get("toolSpec")
    return bool(options.get(name)) or (wrapped is not None and _has_option(wrapped, name))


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


def spell_out_claude_tool(tool: Any) -> Any:
    """Return an ordinary definition for a type such as `bash_20250124`, or else the tool itself."""
    match tool:
        case {"type": str(kind), **fields}:
            family, _, date = kind.rpartition("_")
            if family in _DEFINITIONS and date.isdigit():
                return _DEFINITIONS[family] | fields
    return tool


def missing_file_arguments(arguments: Json, schema: Json) -> list[str]:
    """Return what a call to the editor or memory tool lacks for its command.

    The middleware would end the run with a `KeyError`. For any other tool the list is empty.
    """
    if schema != _FILE_SCHEMA:
        return []
    needed = _NEEDED_BY_COMMAND.get(str(arguments.get("command")), [])
    return [name for name in needed if arguments.get(name) is None]
