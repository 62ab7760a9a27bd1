"""Refuses a tool definition whose parameters are where the model would not see them."""

from langchain_core.utils.pydantic import is_basemodel_subclass

from ..._wire.json import Json
from .keywords import ACCEPTS, NAMED_SUBSCHEMAS, ONE_SUBSCHEMA, TYPE_NAMES
from .repair import as_list
from .stray import wrapped_object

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
