"""Follows the system prompt through a history."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, get_args

from langchain_core.messages import BaseMessage

from .._config.settings import SystemUpdates
from .._wire.json import encode
from ..errors import InvalidRequestError, SettingsWarning
from .content import ContentReader, blocks_of, unsupported
from .media import Attachment
from .turns import WireTurn
from .warnings import Warnings

MODE_KEY = "system_updates"
TOOL_CHANGES = ("tool_addition", "tool_removal")

_SEPARATOR = "\n\n"
_FREE_CHARACTERS = 65_536  # dropping less than this of old prompts is not worth a cache miss


def system_text(content: Any, position: int) -> str:
    """Return the text of a system message, which may be empty if it only changes tools."""
    if isinstance(content, str):
        return content
    reader, texts = ContentReader(Warnings()), []
    for kind, block in blocks_of(content):
        for part in () if kind in TOOL_CHANGES else reader.parts(kind, block, position):
            if isinstance(part, Attachment):
                raise unsupported(kind, position)
            texts.append(part["text"])
    return "\n\n".join(texts)


@dataclass(frozen=True, slots=True)
class _Prompt:
    """A whole prompt. Prompts that extend each other share a list, which keeps reading linear."""

    shared: list[str]
    count: int = 0
    length: int = 0

    @property
    def text(self) -> str:
        return _SEPARATOR.join(self.shared[: self.count])

    def plus(self, texts: list[str]) -> "_Prompt":
        self.shared.extend(texts)
        added = sum(map(len, texts)) + len(_SEPARATOR) * (len(texts) - (0 if self.count else 1))
        return _Prompt(self.shared, len(self.shared), self.length + added) if texts else self

    def reads(self, other: "_Prompt") -> bool:
        return self.length == other.length and (self is other or self.text == other.text)

    def ends_with(self, texts: list[str]) -> bool:
        if self.shared[max(0, self.count - len(texts)) : self.count] == texts:
            return True
        return self.reads(_Prompt([]).plus(texts))


class PromptLog:
    """The whole prompt at each point where it changes."""

    def __init__(self, mode: SystemUpdates | None, warnings: Warnings, *, in_history: bool) -> None:
        self._in_history = in_history
        self._mode = mode
        self._warnings = warnings
        self._in_force = self._last_placed = _Prompt([])
        self._placed = {0: self._in_force}  # by the number of turns before each
        self._written = 0
        self._written_by: dict[int, int] = {}  # the length of all system text up to each

    def apply(self, run: list[tuple[int, BaseMessage]], *, leading: bool) -> None:
        """Apply adjacent system messages as one update."""
        base, may_replace, superseding = self._in_force, not leading, None
        texts: list[str] = []
        for position, message in run:
            own_mode, text = _own_mode(message, position), system_text(message.content, position)
            if not text:
                continue
            mode = own_mode or self._mode or "replace"
            if own_mode == "replace" or (mode == "replace" and may_replace):
                base, texts, may_replace = _Prompt([]), [], False
                superseding = None if own_mode or self._mode else position
            if leading or mode == "replace" or texts[-1:] != [text]:
                texts.append(text)
            self._written += len(text) + len(_SEPARATOR)
        before = self._in_force
        self._in_force = base if base.ends_with(texts) else base.plus(texts)
        if superseding is not None and before.length and not before.reads(self._in_force):
            self._warnings.note(SettingsWarning, _superseded(superseding))

    def place(self, after_turns: int) -> None:
        if (self._in_history or not after_turns) and not self._in_force.reads(self._last_placed):
            self._placed[after_turns] = self._last_placed = self._in_force
            self._written_by[after_turns] = self._written

    def snapshots(self, turns: Sequence[WireTurn]) -> dict[int, str]:
        """Return the prompts to send, by the number of turns before each."""
        if not self._in_force.reads(self._last_placed):
            # An update with no turn to follow goes to the top, where older ones would beat it.
            return {0: self._in_force.text}
        return {after: self._placed[after].text for after in [0, *self._worth_keeping(turns)]}

    def _worth_keeping(self, turns: Sequence[WireTurn]) -> list[int]:
        """Return the positions of the prompt updates to send.

        Sending old updates keeps the history cached. But each repeats the whole prompt, so they
        are dropped whenever they have grown larger than that history.
        """
        kept: list[int] = []
        superseded = history = measured = 0
        for after in list(self._placed)[1:]:
            superseded += self._placed[kept[-1]].length if kept else 0
            allowance = _FREE_CHARACTERS + self._written_by[after]
            if superseded > allowance + history:
                history += len(encode(turns[measured:after], lambda attachment: ""))
                measured = after
            if superseded > allowance + history:
                kept, superseded = [], 0
            kept.append(after)
        return kept


def _own_mode(message: BaseMessage, position: int) -> SystemUpdates | None:
    mode: SystemUpdates | None = message.additional_kwargs.get(MODE_KEY)
    if mode not in (None, *get_args(SystemUpdates)):
        raise InvalidRequestError(
            f'messages[{position}]: {MODE_KEY} must be "replace" or "append".'
        )
    return mode


def _superseded(position: int) -> str:
    return (
        f"messages[{position}] replaces the whole system prompt, as a later system message does "
        'on DeepSeek. Set system_updates="replace" if you mean that, or system_updates="append" '
        "to add it to the prompt."
    )
