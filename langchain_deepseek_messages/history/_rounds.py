"""Splits a history at the places where it can be cut."""

from collections.abc import Iterable, Sequence

from langchain_core.messages import BaseMessage

from .._request.content import blocks_of
from .._request.roles import standardize

Round = list[BaseMessage]
"""A user's request, or a reply with the results of its calls, and any system messages after it."""


def kind_of(message: BaseMessage) -> str:
    """Return `system`, `human`, `ai` or `tool`, by what the message is to the service."""
    kind = standardize(message, 0)[0]
    if kind == "human" and any(name == "tool_result" for name, _ in blocks_of(message.content)):
        return "tool"
    return "human" if kind == "chat" else kind  # a reminder belongs to the request after it


def split_rounds(messages: Iterable[BaseMessage]) -> tuple[list[BaseMessage], list[Round]]:
    """Return the leading system messages, and the rounds."""
    prompt: list[BaseMessage] = []
    rounds: list[Round] = []
    previous = None
    for message in messages:
        kind = kind_of(message)
        if kind == "system":
            (rounds[-1] if rounds else prompt).append(message)
            continue
        if not rounds or kind not in (previous, "tool"):
            rounds.append([])
        elif kind == "tool" and len(rounds) > 1 and is_request(rounds[-1]):
            interruption = rounds.pop()  # the user spoke between a call and its result
            rounds[-1] += interruption
        rounds[-1].append(message)
        previous = kind
    return prompt, rounds


def is_request(round: Round) -> bool:
    return kind_of(round[0]) == "human"


def said_by_user(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    return [message for message in messages if kind_of(message) == "human"]


def flatten(rounds: Iterable[Round]) -> list[BaseMessage]:
    return [message for round in rounds for message in round]
