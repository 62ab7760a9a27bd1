"""Schemas for Claude's bash, text-editor and memory tools, which run on the client.

Claude knows them by their type alone. Any other model has to be told their arguments, which here
are those that LangChain's middleware acts on. It accepts `view_range` too, and ignores it.
"""

from typing import Any

from .._wire.json import Json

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
