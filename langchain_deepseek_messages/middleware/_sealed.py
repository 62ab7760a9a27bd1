"""Agent state that a checkpoint keeps, but that a graph's clients can neither read nor write.

`PrivateStateAttr` hides a key only from a graph's input and output. Stream modes, `get_state` and
the history still show it, and `update_state` writes it. So outside the checkpoint, a sealed value
travels inside a label, and any serializer writes only that label.
"""

from collections.abc import Sequence
from typing import Annotated, Any

from langchain.agents.middleware.types import PrivateStateAttr
from langgraph.channels import LastValue

_LABEL = "[private]"
_PROMPT_KEYS = ("entries", "prompt")  # of the ledger, and of compaction's state


class _Label(str):
    content: Any


def seal(content: Any) -> str:
    """Wrap a value, to write it to a `Sealed` key."""
    label = _Label(_LABEL)
    label.content = content
    return label


def unseal(value: object) -> Any:
    """Return what a `Sealed` key holds, or None if this is no sealed value."""
    return value.content if isinstance(value, _Label) else None


class _SealedChannel(LastValue[Any]):
    """Checkpoints the bare value, as `LastValue` does, and ignores a write that is not sealed."""

    def update(self, values: Sequence[Any]) -> bool:
        contents = [each.content for each in values if isinstance(each, _Label)]
        # A run that resumes from its pending writes has only their labels. The stored prompt may
        # be one that such a write withdrew, so it goes, at the price of a cache miss.
        is_lost = not contents and _LABEL in values and isinstance(self.value, dict)
        if is_lost:
            contents = [{key: item for key, item in self.value.items() if key not in _PROMPT_KEYS}]
        return super().update(contents)

    def get(self) -> str:
        return seal(super().get())


Sealed = Annotated[str, _SealedChannel, PrivateStateAttr]
"""The type of a sealed key in a middleware's state."""
