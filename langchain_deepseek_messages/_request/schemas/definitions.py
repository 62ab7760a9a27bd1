"""Reads a tool's name, description and schema, from whatever describes it.

A definition is refused if its parameters are in a place where the model would not see them.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from langchain_core.tools import BaseTool, Tool, create_schema_from_function
from langchain_core.utils.function_calling import convert_to_openai_tool
from langchain_core.utils.json_schema import dereference_refs
from langchain_core.utils.pydantic import is_basemodel_subclass
from pydantic import BaseModel
from typing_extensions import is_typeddict

from ..._wire.json import Json, wrapped_object
from .references import TABLES, can_inline, follow_pointer, has_references
from .repair import ACCEPTS, NAMED_SUBSCHEMAS, ONE_SUBSCHEMA, TYPE_NAMES, as_list
from .typed_dicts import as_model

MAX_DEPTH = 100  # DeepSeek's parser stops at 128 levels of the whole request
MAX_NODES = 500_000

SCHEMA_KEYS = ("input_schema", "parameters", "inputSchema")

_OBJECT_KEYWORDS = frozenset(
    {"$ref", "additionalProperties", "allOf", "anyOf", "oneOf", "properties"}
)
SCHEMA_KEYWORDS = _OBJECT_KEYWORDS | {"enum", "items"}

_OUTPUT_KEYS = frozenset({"outputSchema", "output_schema", "response", "returns"})
_NOTE_KEYS = frozenset(
    {"_meta", "annotations", "description", "examples", "extras", "input_examples", "metadata"}
)
_KEYWORDS_WITH_OBJECTS = (
    ONE_SUBSCHEMA | NAMED_SUBSCHEMAS | {"const", "default", "dependencies", "example"}
)


class Definition(NamedTuple):
    name: Any
    description: Any
    schema: Any
    is_from_pydantic: bool = False


def read_definition(tool: Any) -> Definition:
    """Raise `ValueError`, or whatever pydantic raises, if the tool cannot be read."""
    if isinstance(tool, BaseModel) and not isinstance(tool, BaseTool) and not callable(tool):
        tool = tool.model_dump(by_alias=True, exclude_none=True)  # MCP's own class, for one
    if isinstance(tool, Mapping):
        check_size(tool)
        return _from_dict(dict(tool))
    if isinstance(tool, BaseTool):
        return _from_langchain_tool(tool)
    if is_typeddict(tool):
        return _from_model(as_model(tool))
    if isinstance(tool, type) and is_basemodel_subclass(tool):
        return _from_model(tool)
    if not callable(tool):
        raise ValueError("it is not a function, a class, a LangChain tool or a dict")
    model = create_schema_from_function(
        tool.__name__, tool, filter_args=(), parse_docstring=True, include_injected=False
    )
    return _from_model(model, tool.__name__, model.__doc__)


def check_size(value: object) -> None:
    """Raise `ValueError` for a schema that is circular or too large to send."""
    level: list[Any] = [value]
    nodes = 0
    for _ in range(MAX_DEPTH):
        containers = (node.values() if isinstance(node, Mapping) else node for node in level)
        level = [
            child
            for items in containers
            for child in items
            if isinstance(child, dict | list | tuple)
        ]
        nodes += len(level)
        if not level:
            return
        if nodes > MAX_NODES:
            break
    raise ValueError(f"its schema is circular, or over {MAX_DEPTH} levels or {MAX_NODES:,} parts")


def _from_dict(tool: Json) -> Definition:
    match tool:
        case {"function": dict(function)} | {"toolSpec": dict(function)}:
            inner = _from_dict(function)
            beside = {key: value for key, value in tool.items() if value is not function}
            return inner._replace(schema=inner.schema or _schema_under_key(beside))
    name_key = "name" if "name" in tool else "title"
    is_schema = name_key == "title" or tool.keys() & SCHEMA_KEYWORDS
    if is_schema and not any(map(tool.get, SCHEMA_KEYS)):
        schema = {key: value for key, value in tool.items() if key not in (name_key, "description")}
        check_no_stray_parameters(schema)
    else:
        schema = _schema_under_key(tool)
    return Definition(tool.get(name_key), tool.get("description"), schema)


def _schema_under_key(tool: Json) -> Any:
    schema = next(filter(None, map(tool.get, SCHEMA_KEYS)), None)
    match schema:
        case None:
            check_no_stray_schema(tool)
        case {"json": dict(inner), **others} if not others:
            schema = inner  # Bedrock's spelling
    if isinstance(schema, dict):
        check_no_stray_parameters(schema)
    return schema or {}


def _from_langchain_tool(tool: BaseTool) -> Definition:
    schema = None if isinstance(tool, Tool) and not tool.args_schema else tool.tool_call_schema
    if not schema:  # it takes one string, which LangChain has a name for
        return _from_dict(convert_to_openai_tool(tool))
    if not isinstance(schema, dict):
        return _from_model(schema, tool.name, tool.description)
    check_size(schema)
    return _from_generated(schema, tool.name, tool.description)


def _from_model(model: Any, name: str = "", description: str | None = None) -> Definition:
    schema = model.model_json_schema() if issubclass(model, BaseModel) else model.schema()
    return _from_generated(dict(schema), name, description)._replace(is_from_pydantic=True)


def _from_generated(schema: Json, name: str = "", description: str | None = None) -> Definition:
    """Write the schema as LangChain does, but keep the references that it would break."""
    keeps_references = has_references(schema) and not can_inline(schema)
    if keeps_references:
        schema = _with_own_root(schema)
    else:
        inlined = dereference_refs(schema) if has_references(schema) else schema
        schema = {key: value for key, value in inlined.items() if key not in TABLES}
    name, own_description = name or schema.get("title", ""), schema.pop("description", "")
    return Definition(name, description or own_description, _without_titles(schema))


def _with_own_root(schema: Json) -> Json:
    """Lift a class that contains itself, whose root is just a reference, out of `$defs`."""
    root = follow_pointer(schema, schema.get("$ref"))
    if not isinstance(root, dict) or "properties" in schema:
        return dict(schema)
    return root | {key: value for key, value in schema.items() if key != "$ref"}


def _without_titles(schema: Json, key_above: str = "") -> Json:
    """Drop the titles that LangChain drops, and no others, so that cached prompts stay valid."""
    return {
        key: _without_titles(value, key) if isinstance(value, dict) else value
        for key, value in schema.items()
        if key != "title" or (isinstance(value, dict) and key_above in ("properties", *TABLES))
    }


def check_no_stray_schema(tool: Json) -> None:
    """Raise `ValueError` if a tool with no schema describes parameters under some other key."""
    for key, value in tool.items():
        if key in _OUTPUT_KEYS:
            continue
        if _is_schema(value) or (key not in _NOTE_KEYS and _is_schema(wrapped_object(value))):
            raise ValueError(f"its schema is under {key!r}. Put it under 'input_schema', as a dict")
        if key not in _NOTE_KEYS and _lists_parameters(value):
            raise ValueError(
                f"its parameters are under {key!r}. Give them as a JSON Schema under 'input_schema'"
            )


def check_no_stray_parameters(schema: Json) -> None:
    """Raise `ValueError` if a schema with no properties has them where its keywords belong."""
    if schema.keys() & _OBJECT_KEYWORDS:
        return
    for key, value in schema.items():
        if key in _KEYWORDS_WITH_OBJECTS or key in _OUTPUT_KEYS or str(key).startswith("x-"):
            continue
        is_type_name = key != "type" and key not in ACCEPTS and _names_type(value)
        if is_type_name or _is_parameter(value):
            raise ValueError(
                f"its schema has no 'properties', and {key!r} is not a keyword that takes a "
                "schema. Write it as {'type': 'object', 'properties': {...}}"
            )


def _is_schema(value: object) -> bool:
    if isinstance(value, dict):
        return bool(value.keys() & SCHEMA_KEYWORDS) or value.get("type") == "object"
    return isinstance(value, type) and is_basemodel_subclass(value)


def _lists_parameters(value: object) -> bool:
    if isinstance(value, dict):
        return any(_is_parameter(item) or _names_type(item) for item in value.values())
    return isinstance(value, list) and any(map(_is_parameter, value))


def _is_parameter(value: object) -> bool:
    has_type = isinstance(value, dict) and any(map(_names_type, as_list(value.get("type"))))
    return has_type or _is_schema(value)


def _names_type(value: object) -> bool:
    return isinstance(value, str) and value.lower() in TYPE_NAMES.keys() - {"none", "null"}
