"""The tool that stands for a schema, and the way from its arguments to the caller's value."""

from typing import Any

from langchain_core.utils.pydantic import is_basemodel_subclass
from pydantic import BaseModel, RootModel

from .._request.schema import repair_schema, takes_only_objects
from .._request.tools import normalize_tool
from .._wire.json import Json
from .validation import Validator

_DEFAULT_NAME = "answer"
_DEFAULT_DESCRIPTION = "Give the final answer, as the arguments of this call."
_WRAPPER_KEY = "value"


class Target:
    """Takes a pydantic class, a TypedDict, a JSON Schema, a tool definition, or None."""

    def __init__(self, schema: Any) -> None:
        self._class = schema if isinstance(schema, type) and is_basemodel_subclass(schema) else None
        self._wrapped = False
        if schema is None or schema == {"type": "json_object"}:
            schema = {"additionalProperties": True}
        elif self._class and issubclass(self._class, RootModel):
            schema = self._class.model_json_schema()
        definition = self._from_dict(schema) if isinstance(schema, dict) else schema
        self.tool = normalize_tool(definition, "The schema")
        self.tool.setdefault("description", _DEFAULT_DESCRIPTION)
        self._validator = Validator(self.tool["input_schema"])

    def _from_dict(self, schema: Json) -> Json:
        match schema.get("json_schema", schema):
            case {"name": name, "schema": dict(inner)} as named:  # OpenAI's response_format
                schema = inner | {"title": name, "description": named.get("description")}
            case {"type": "json_schema", "schema": dict(inner)}:  # Anthropic's output format
                schema = inner
            case {"function": _} | {"name": str()}:
                return schema
        parameters = {k: v for k, v in schema.items() if k not in ("title", "description")}
        if not takes_only_objects(parameters):  # a tool's arguments can only be an object
            self._wrapped = True
            shared = {k: parameters.pop(k) for k in ("$defs", "definitions") if k in parameters}
            properties = {"properties": {_WRAPPER_KEY: parameters}, "required": [_WRAPPER_KEY]}
            parameters = repair_schema(properties | shared)
        name = schema.get("title") or _DEFAULT_NAME
        return {"name": name, "description": schema.get("description"), "parameters": parameters}

    def parse(self, arguments: Json) -> Any:
        """Return the caller's value, or raise ValueError."""
        if self._class is not None:
            if issubclass(self._class, BaseModel):
                return self._class.model_validate(self._unwrap(arguments))
            return self._class(**arguments)  # pydantic 1
        if problem := self._validator.first_problem(arguments):
            raise ValueError(problem)
        return self._unwrap(arguments)

    def preview(self, arguments: Json) -> Any:
        """Return a partial value, or None while there is nothing to show."""
        if self._class is None:
            return self._unwrap(arguments) or None
        try:
            return self.parse(arguments)
        except ValueError:
            return None

    def _unwrap(self, arguments: Json) -> Any:
        return arguments.get(_WRAPPER_KEY) if self._wrapped else arguments
