"""Validates a structured answer inside the model's call, before an LLM cache can keep it."""

from collections.abc import Sequence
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
        self._verdicts: list[tuple[Json, Valid | Invalid]] = []

    @property
    def cache_key(self) -> str:
        return f"{self.target.identity}:{self._generation}"

    @property
    def has_judged(self) -> bool:
        return bool(self._verdicts)

    def judge(self, arguments: Json) -> Valid | Invalid:
        for judged, verdict in self._verdicts:
            if encode(judged) == encode(arguments):  # as text, since True == 1
                return verdict
        try:
            verdict = Valid(*self.target.parse(arguments))
        except Exception as cause:  # a user's validator may raise anything
            verdict = Invalid(cause)
        self._verdicts.append((arguments, verdict))
        return verdict

    def verdicts_on(self, message: AIMessage) -> list[Valid | Invalid]:
        name = self.target.name
        return [self.judge(call["args"]) for call in message.tool_calls if call["name"] == name]

    def answer_in(self, message: AIMessage) -> Valid:
        """Return the message's first valid answer, or raise."""
        name, verdicts = self.target.name, self.verdicts_on(message)
        for verdict in verdicts:
            if isinstance(verdict, Valid):
                return verdict
        raise _failure(name, [v.cause for v in verdicts if isinstance(v, Invalid)], message)


def _failure(name: str, causes: Sequence[Exception], message: AIMessage) -> Exception:
    if causes and not isinstance(causes[0], ValueError):
        return causes[0]  # a fault in the validator, and not a verdict on the answer
    problem = f"The model called another tool, not {name!r}. Its calls are in raw_message."
    if causes:
        problem = f"The answer does not match the schema {name!r}: {causes[0]}"
    request_id = message.response_metadata.get("request_id")
    error = StructuredOutputError(
        problem, raw_message=message, status_code=200, request_id=request_id
    )
    error.__cause__ = causes[0] if causes else None
    return error
