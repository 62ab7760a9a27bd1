"""The tool that stands for a schema, and the way from its arguments to the caller's value."""

import re
import sys
from typing import Any

from langchain_core.utils.pydantic import is_basemodel_subclass
from pydantic import BaseModel, RootModel

from .._request.schemas.definitions import SCHEMA_KEYS, check_size
from .._request.schemas.references import TABLES, follow_pointer
from .._request.tools import describes_object, normalize_tool, repair_schema
from .._support.forking import importing
from .._wire.json import Json, encode, parse_arguments
from ..errors import InvalidRequestError
from .near_misses import Unwrapper, decoded, other_spellings

_DEFAULT_NAME = "answer"
_DEFAULT_DESCRIPTION = "Give the final answer, as the arguments of this call."
_WRAPPER_KEY = "value"
_LARGE_CHARACTERS = 10_000
_FENCED = re.compile(r"(?is)```(?:json)?(.*)```")


class Target:
    """Wraps a pydantic class, a TypedDict, a JSON Schema or a tool. None means any object."""

    _may_be_from_class = False  # for a pickle that was made before this attribute existed

    def __init__(self, schema: Any) -> None:
        self._class = schema if isinstance(schema, type) and is_basemodel_subclass(schema) else None
        self._wrapped = False
        # `ProviderStrategy` sends a class in this form, and later validates with the class itself.
        self._may_be_from_class = isinstance(schema, dict) and "json_schema" in schema
        if schema is None or schema == {"type": "json_object"}:
            schema = {"additionalProperties": True}
        elif self._class and issubclass(self._class, RootModel):
            schema = self._class.model_json_schema()
        definition = self._from_dict(schema) if isinstance(schema, dict) else schema
        self.tool = normalize_tool(definition, "The schema")
        self.traced = _as_traced(self.tool)
        self.tool.setdefault("description", _DEFAULT_DESCRIPTION)
        self._unwrapper = Unwrapper(self.tool, other_spellings(self._class))

    @property
    def name(self) -> str:
        return str(self.tool["name"])

    @property
    def identity(self) -> str:
        """Tells apart classes that have one schema, but different validators."""
        return f"{self._class.__module__}.{self._class.__qualname__}" if self._class else "schema"

    def is_slow(self, characters: int) -> bool:
        """Return True if checking an answer of this size would hold up an event loop."""
        must_import = self._class is None and "jsonschema" not in sys.modules
        return must_import or characters > _LARGE_CHARACTERS

    def _from_dict(self, schema: Json) -> Json:
        try:
            check_size(schema)
        except ValueError as cause:
            raise InvalidRequestError(f"The schema cannot be used: {cause}.") from None
        match schema.get("json_schema", schema):
            case {"name": name, "schema": dict(inner)} as named:  # OpenAI's response_format
                schema = inner | {"title": name, "description": named.get("description")}
            case {"type": "json_schema", "schema": dict(inner)} | {"schema": dict(inner)}:
                schema = inner
            case _ if any(map(schema.get, SCHEMA_KEYS)):  # a tool definition
                return {"title": _DEFAULT_NAME} | schema
            case {"name": str(name), "type": kind} if kind not in ("function", "custom"):
                schema = {k: v for k, v in schema.items() if k != "name"} | {"title": name}
            case {"function": _} | {"toolSpec": _} | {"name": str()}:
                return schema
        name = schema.get("title") or _DEFAULT_NAME
        parameters = {k: v for k, v in schema.items() if k not in ("title", "description")}
        self._wrapped = not _takes_only_objects(parameters)
        if self._wrapped:
            parameters = _as_only_property(parameters, str(name))
        return {"name": name, "description": schema.get("description"), "parameters": parameters}

    def arguments_in(self, text: str) -> Json | None:
        """Return the arguments that a text stands for, if it is only JSON, bare or in a fence."""
        fenced = _FENCED.fullmatch(text.strip())
        text = fenced[1] if fenced else text
        arguments = parse_arguments(text)
        if not self._wrapped or (arguments and arguments.keys() == {_WRAPPER_KEY}):
            return arguments
        wrapped = parse_arguments(f'{{"{_WRAPPER_KEY}":{text}}}')
        return wrapped if wrapped and len(wrapped) == 1 else None

    def parse(self, arguments: Json) -> tuple[Any, Any]:
        """Return the caller's value and its JSON form, or raise what the validator raises."""
        arguments = self._unwrapper.unwrapped(arguments)
        try:
            return self._validated(arguments), self._unwrap(arguments)
        except ValueError:
            schema = self.tool["input_schema"]
            mended = self._unwrapper.unwrapped(decoded(arguments, [schema], schema))
            if mended == arguments:
                raise
        return self._validated(mended), self._unwrap(mended)

    def preview(self, arguments: Json) -> Any:
        """Return a partial value, or None while there is nothing to show."""
        try:
            if self._class is None:
                return self._unwrap(self._unwrapper.unwrapped(arguments)) or None
            return self.parse(arguments)[0]
        except Exception:  # a validator may raise anything at half a value
            return None

    def _validated(self, arguments: Json) -> Any:
        if self._class is None:
            with importing:
                from .validation import validate

            schema = self.tool["input_schema"]
            validate(arguments, schema, may_be_from_class=self._may_be_from_class)
            return self._unwrap(arguments)
        if not issubclass(self._class, BaseModel):
            return self._class(**arguments)  # pydantic 1
        if self._wrapped and _WRAPPER_KEY not in arguments:
            raise ValueError(f"The field {_WRAPPER_KEY!r} is missing.")
        return self._class.model_validate_json(encode(self._unwrap(arguments)))

    def _unwrap(self, arguments: Json) -> Any:
        return arguments.get(_WRAPPER_KEY) if self._wrapped else arguments


def _takes_only_objects(schema: Json) -> bool:
    """Return True if only objects match, judging by references and unions as well as `type`."""
    root = follow_pointer(schema, schema.get("$ref"))
    root = root if isinstance(root, dict) else schema
    options = [root.get(keyword) for keyword in ("anyOf", "oneOf", "allOf")]
    branches = [root, *(branch for each in options if isinstance(each, list) for branch in each)]
    targets = [follow_pointer(schema, b.get("$ref")) or b for b in branches if isinstance(b, dict)]
    return all(
        describes_object(target) and target.keys().isdisjoint(("const", "enum", "items"))
        for target in targets
        if isinstance(target, dict)
    )


def _as_only_property(schema: Json, name: str) -> Json:
    """Wrap a schema in an object, which a tool's arguments must be, and keep its references."""
    repaired = repair_schema(schema, name)
    inner = repaired.schema
    for referrer in repaired.referrers:
        inner.pop("$id", None)
        if not referrer["$ref"].startswith(tuple(f"#/{table}/" for table in TABLES)):
            referrer["$ref"] = f"#/properties/{_WRAPPER_KEY}{referrer['$ref'][1:]}"
    tables = {table: inner.pop(table) for table in TABLES if table in inner}
    return {"properties": {_WRAPPER_KEY: inner}, "required": [_WRAPPER_KEY], **tables}


def _as_traced(tool: Json) -> Json:
    """Describe the tool in a form that LangChain's tracing takes as it is."""
    function = {"name": tool["name"], "description": tool.get("description", "")}
    return {"type": "function", "function": {**function, "parameters": tool["input_schema"]}}
