"""The tool that stands for a schema, and the way from its arguments to the caller's value."""

import inspect
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from langchain_core.utils.pydantic import is_basemodel_subclass
from pydantic import BaseModel, PydanticUserError, RootModel, TypeAdapter
from typing_extensions import is_typeddict

from .._request.schemas.definitions import SCHEMA_KEYS, check_size
from .._request.schemas.references import TABLES, alternatives, follow_pointer
from .._request.schemas.typed_dicts import adapter_for
from .._request.schemas.validation import validate_arguments
from .._request.tools import describes_object, normalize_tool, repair_schema
from .._wire.json import Json, encode, parse_arguments
from ..errors import InvalidRequestError
from .near_misses import Unwrapper, decoded, other_spellings

_DEFAULT_NAME = "answer"
_DEFAULT_DESCRIPTION = "Give the final answer, as the arguments of this call."
_WRAPPER_KEY = "value"
_LARGE_CHARACTERS = 10_000
_FENCED = re.compile(r"(?is)```(?:json)?(.*)```")


class Target:
    """Wraps a type, a JSON Schema or a tool. None means any object.

    A type is validated by pydantic, and gives a value of that type. The others give plain JSON.
    """

    def __init__(self, schema: Any) -> None:
        self._given = schema
        self._is_wrapped = False
        self._build: Callable[[Any], Any] | None = None
        """Makes the caller's type out of JSON."""
        definition: Any
        if schema is None or schema == {"type": "json_object"}:
            definition = self._from_dict({"additionalProperties": True})
        elif isinstance(schema, Mapping):
            definition = self._from_dict(dict(schema))
        elif isinstance(schema, BaseModel) or inspect.isroutine(schema):  # a tool or a function
            definition = schema
        else:
            definition = self._from_type(schema)
        self.tool = normalize_tool(definition, "The schema")
        self.traced = _as_traced(self.tool)
        self.tool.setdefault("description", _DEFAULT_DESCRIPTION)
        self._unwrapper = Unwrapper(self.tool, other_spellings(schema))

    def __reduce__(self) -> tuple[type["Target"], tuple[Any]]:
        return Target, (self._given,)

    @property
    def name(self) -> str:
        return str(self.tool["name"])

    @property
    def identity(self) -> str:
        """Tells apart classes that have one schema, but different validators."""
        kind = self._given
        return f"{kind.__module__}.{kind.__qualname__}" if isinstance(kind, type) else "schema"

    def is_slow(self, characters: int) -> bool:
        """Return True if checking an answer of this size would hold up an event loop."""
        must_import = self._build is None and "jsonschema_rs" not in sys.modules
        return must_import or characters > _LARGE_CHARACTERS

    def _from_type(self, kind: Any) -> Any:
        is_model = isinstance(kind, type) and is_basemodel_subclass(kind)
        if is_model and not issubclass(kind, BaseModel):  # pydantic 1
            self._build = lambda arguments: kind(**arguments)
            return kind
        try:
            adapter = adapter_for(kind)
            self._build = partial(_built_by, adapter)
            if is_typeddict(kind) or (is_model and not issubclass(kind, RootModel)):
                return kind  # described as it would be as a tool
            schema = adapter.json_schema()
        except (NameError, PydanticUserError, TypeError) as cause:
            raise InvalidRequestError(f"The schema cannot be used: {cause}") from cause
        is_object = all(shape.get("type") == "object" for shape in alternatives(schema, schema))
        return self._as_tool(schema, is_object=is_object)

    def _from_dict(self, schema: Json) -> Json:
        try:
            check_size(schema)
        except ValueError as cause:
            raise InvalidRequestError(f"The schema cannot be used: {cause}.") from None
        # `ProviderStrategy` sends a class in this form, and later validates with the class itself.
        may_be_from_class = "json_schema" in schema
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
        definition = self._as_tool(schema, is_object=_takes_only_objects(schema))
        return definition | {"unicode_patterns": may_be_from_class}

    def _as_tool(self, schema: Json, *, is_object: bool) -> Json:
        name = schema.get("title") or _DEFAULT_NAME
        parameters = {k: v for k, v in schema.items() if k not in ("title", "description")}
        if not is_object:
            self._is_wrapped, parameters = True, _as_only_property(parameters, str(name))
        return {"name": name, "description": schema.get("description"), "parameters": parameters}

    def arguments_in(self, text: str) -> Json | None:
        """Return the arguments that a text stands for, if it is only JSON, bare or in a fence."""
        fenced = _FENCED.fullmatch(text.strip())
        text = fenced[1] if fenced else text
        arguments = parse_arguments(text)
        if not self._is_wrapped or (arguments and arguments.keys() == {_WRAPPER_KEY}):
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
        with suppress(Exception):  # a validator may raise anything at half a value
            if self._build is None or is_typeddict(self._given):
                return self._unwrap(self._unwrapper.unwrapped(arguments))
            return self.parse(arguments)[0]
        items = self._unwrap(arguments)
        with suppress(Exception):
            if isinstance(items, list):  # whose last item may not have all its fields yet
                return self.parse({_WRAPPER_KEY: items[:-1]})[0]
        return None

    def _validated(self, arguments: Json) -> Any:
        if self._build is None:
            validate_arguments(arguments, self.tool)
            return self._unwrap(arguments)
        if self._is_wrapped and _WRAPPER_KEY not in arguments:
            raise ValueError(f"The field {_WRAPPER_KEY!r} is missing.")
        return self._build(self._unwrap(arguments))

    def _unwrap(self, arguments: Json) -> Any:
        return arguments.get(_WRAPPER_KEY) if self._is_wrapped else arguments


def _built_by(adapter: TypeAdapter[Any], value: Any) -> Any:
    built = adapter.validate_json(encode(value))
    # pydantic would validate the items of an `Iterable` only as they are taken.
    return list(built) if isinstance(built, Iterator) else built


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
