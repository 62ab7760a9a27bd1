"""Validates a structured answer inside the model's call, before an LLM cache can keep it."""

from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessage

from .._wire.json import Json, encode
from ..errors import StructuredOutputError
from .target import Target

ARGUMENT = "_answer_check"
"""The private argument under which a call is given its check."""


@dataclass(frozen=True)
class Valid:
    value: Any
    as_json: Any


@dataclass(frozen=True)
class Invalid:
    cause: Exception


class AnswerCheck:
    """Judges each answer of a call only once, since a user's validator may be slow or stateful."""

    def __init__(self, target: Target, generation: int = 0) -> None:
        self.target = target
        self._generation = generation
        self._verdicts: dict[bytes, Valid | Invalid] = {}

    @property
    def cache_key(self) -> str:
        return f"{self.target.identity}:{self._generation}"

    @property
    def has_judged(self) -> bool:
        return bool(self._verdicts)

    def judge(self, arguments: Json) -> Valid | Invalid:
        key = encode(arguments)  # as text, since True == 1
        if key not in self._verdicts:
            try:
                self._verdicts[key] = Valid(*self.target.parse(arguments))
            except Exception as cause:  # a user's validator may raise anything
                self._verdicts[key] = Invalid(cause)
        return self._verdicts[key]

    def verdicts_on(self, message: AIMessage) -> list[Valid | Invalid]:
        name = self.target.name
        return [self.judge(call["args"]) for call in message.tool_calls if call["name"] == name]

    def answer_in(self, message: AIMessage) -> Valid:
        """Return the message's first valid answer, or raise."""
        name, cause = self.target.name, None
        problem = f"The model called another tool, not {name!r}. Its calls are in raw_message."
        for verdict in self.verdicts_on(message):
            if isinstance(verdict, Valid):
                return verdict
            cause = cause or verdict.cause
        if isinstance(cause, ValueError):
            problem = f"The answer does not match the schema {name!r}: {cause}"
        elif cause:
            raise cause  # a fault in the validator, and not a verdict on the answer
        request_id = message.response_metadata.get("request_id")
        raise StructuredOutputError(
            problem, raw_message=message, status_code=200, request_id=request_id
        ) from cause
