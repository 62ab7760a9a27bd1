"""Follows what system messages change through a history: the prompt, and the set of tools."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, get_args

from langchain_core.messages import BaseMessage

from .._config.settings import SystemUpdates
from .._wire.json import Json, encode
from ..errors import InvalidRequestError, SettingsWarning
from .content import ContentReader, blocks_of, unsupported
from .media import Attachment
from .pending_warnings import Warnings
from .tools import client_tool_names, normalize_tool
from .turns import WireTurn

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


class ToolLog:
    """The bound tools, as `tool_addition` and `tool_removal` blocks change them."""

    def __init__(self, bound: list[Json], warnings: Warnings) -> None:
        self._known = {tool["name"]: tool for tool in bound}
        self._removed: set[str] = set()
        self._unplaced: dict[str, None] = {}
        self._placed: dict[str, int] = {}
        self._warnings = warnings

    def add(self, message: Any, position: int) -> None:
        if isinstance(message.content, str):
            return
        for kind, block in blocks_of(message.content):
            if kind == "tool_addition":
                self._add(self._name(block, position), position)
            elif kind == "tool_removal":
                name = self._name(block, position)
                self._removed.add(name)
                self._unplaced.pop(name, None)
                self._placed.pop(name, None)

    def _name(self, block: Json, position: int) -> str:
        match block.get("tool"):
            case {"type": "tool_definition", "definition": definition}:
                tool = normalize_tool(definition, f"The tool in messages[{position}]")
                self._known[tool["name"]] = tool
                return str(tool["name"])
            case {"name": str(name)} | {"tool_name": str(name)}:
                return name
        raise InvalidRequestError(
            f"messages[{position}] changes a tool without a tool_reference or tool_definition."
        )

    def _add(self, name: str, position: int) -> None:
        if name not in self._known:
            problem = f"adds the tool {name[:128]!r}, which is not bound"
            self._warnings.repair(position, problem, "the addition is left out")
        elif name not in self._placed:
            self._removed.discard(name)
            self._unplaced[name] = None

    def place(self, after_turns: int) -> None:
        self._placed.update(dict.fromkeys(self._unplaced, after_turns))
        self._unplaced.clear()

    def tools(self) -> list[Json]:
        return [tool for name, tool in self._known.items() if name not in self._removed]

    def warn_of_unreachable(self) -> None:
        """Warn of deferred tools, unless the history shows that something does add tools."""
        tools = self.tools()
        hidden = [tool["name"] for tool in tools if tool.get("defer_loading")]
        if hidden and not self.additions() and len(client_tool_names(tools)) > 1:
            self._warnings.note(
                SettingsWarning,
                f"The model cannot see tools with defer_loading, such as {hidden[-1][:128]!r}, and "
                "nothing has revealed one. Use LangChain's ToolSearchMiddleware or, if you send "
                "tool_addition blocks yourself, set mid_conversation_tools=True.",
            )

    def additions(self) -> dict[str, int]:
        """Return the number of turns before each added tool; 0 means from the start."""
        return self._placed | dict.fromkeys(self._unplaced, 0)
