"""Later system messages: how we word one, and which still apply once their rounds are gone."""

from collections.abc import Iterable
from itertools import groupby

from langchain_core.messages import BaseMessage, SystemMessage

from .._request.content import blocks_of
from .._request.system import MODE_KEY, TOOL_CHANGES, system_text
from ._rounds import kind_of


def superseding(prompt: str) -> str:
    """Word a prompt as an update. The model may not drop the earlier ones unless it is told to."""
    return f"The earlier system instructions no longer apply. These replace them.\n\n{prompt}"


def updates_in_force(messages: Iterable[BaseMessage], *, appends: bool) -> list[BaseMessage]:
    """Return what still applies of the later system messages among these, as one run.

    Args:
        messages: A part of a history, after its prompt.
        appends: Whether the model has `system_updates="append"`.
    """
    tool_changes: list[BaseMessage] = []  # of superseded updates
    in_force: list[BaseMessage] = []
    for kind, run in groupby(messages, kind_of):
        may_replace = not appends
        for message in run if kind == "system" else ():
            mode = message.additional_kwargs.get(MODE_KEY)
            replaces = mode == "replace" or (mode is None and may_replace)
            if replaces and system_text(message.content, 0):
                tool_changes += filter(None, map(_without_text, in_force))
                in_force = []
                may_replace = False
            in_force.append(message)
    return tool_changes + in_force


def _without_text(message: BaseMessage) -> SystemMessage | None:
    changes = [block for kind, block in blocks_of(message.content) if kind in TOOL_CHANGES]
    return SystemMessage([*changes], id=message.id) if changes else None
