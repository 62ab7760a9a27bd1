"""Schemas for Claude's bash, text-editor and memory tools, which run on the client.

Claude knows them by their type alone. Any other model has to be told their arguments, which here
are those that LangChain's middleware takes.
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
        "path": {"type": "string", "description": "The file or, for view, a directory."},
        "file_text": {"type": "string", "description": "For create: the whole content."},
        "old_str": {"type": "string", "description": "For str_replace: the exact text to replace."},
        "new_str": {"type": "string", "description": "For str_replace and insert: the new text."},
        "insert_line": {
            "type": "integer",
            "description": "For insert: the line to insert after, or 0 for the start.",
        },
        "new_path": {"type": "string", "description": "For rename: the new path."},
        "view_range": {
            "type": "array",
            "items": {"type": "integer"},
            "description": "For view, optional: the first and the last line, counted from 1.",
        },
    },
    "required": ["command", "path"],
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
