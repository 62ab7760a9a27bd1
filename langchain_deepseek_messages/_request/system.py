"""Follows the system prompt, and the tools that system messages add, through a history."""

from typing import Any, get_args

from langchain_core.messages import BaseMessage

from .._config.settings import SystemUpdates
from .._wire.json import Json
from ..errors import InvalidRequestError, SettingsWarning
from .content import ContentReader, blocks_of, unsupported
from .media import Attachment
from .report import Report
from .tools import normalize_tool

MODE_KEY = "system_updates"
TOOL_CHANGES = ("tool_addition", "tool_removal")


def system_text(content: Any, position: int) -> str:
    """Return the text of a system message, which may be empty if it only changes tools."""
    if isinstance(content, str):
        return content
    reader, texts = ContentReader(), []
    for kind, block in blocks_of(content):
        for part in () if kind in TOOL_CHANGES else reader.parts(kind, block, position):
            if isinstance(part, Attachment):
                raise unsupported(kind, position)
            texts.append(part["text"])
    return "\n\n".join(texts)


class PromptLog:
    """Snapshots of the whole prompt, by the number of turns that precede each."""

    def __init__(self, mode: SystemUpdates | None, report: Report, *, in_history: bool) -> None:
        self._in_history = in_history
        self._snapshots = {0: ""}
        self._mode = mode
        self._report = report
        self._in_force: list[str] = []
        self._placed = ""

    def apply(self, run: list[tuple[int, BaseMessage]], *, leading: bool) -> None:
        """Apply adjacent system messages as one update."""
        before, may_replace, superseding = self._in_force, not leading, None
        parts = list(before)
        for position, message in run:
            own_mode, text = _own_mode(message, position), system_text(message.content, position)
            if not text:
                continue
            mode = own_mode or self._mode or "replace"
            if own_mode == "replace" or (mode == "replace" and may_replace):
                parts, may_replace = [], False
                superseding = None if own_mode or self._mode else position
            if leading or mode == "replace" or not _is_in(text, parts):
                parts.append(text)
        self._in_force = parts
        if superseding is not None and before and _joined(before) != _joined(parts):
            self._report.note(SettingsWarning, _superseded(superseding))

    def place(self, after_turns: int) -> None:
        snapshot = _joined(self._in_force)
        if (self._in_history or not after_turns) and snapshot != self._placed:
            self._snapshots[after_turns] = self._placed = snapshot

    def snapshots(self) -> dict[int, str]:
        latest = _joined(self._in_force)
        # An update with no turn to follow goes to the top, where older snapshots would beat it.
        return self._snapshots if latest == self._placed else {0: latest}


def _own_mode(message: BaseMessage, position: int) -> SystemUpdates | None:
    mode: SystemUpdates | None = message.additional_kwargs.get(MODE_KEY)
    if mode not in (None, *get_args(SystemUpdates)):
        raise InvalidRequestError(
            f'messages[{position}]: {MODE_KEY} must be "replace" or "append".'
        )
    return mode


def _joined(parts: list[str]) -> str:
    return "\n\n".join(parts)


def _is_in(text: str, parts: list[str]) -> bool:
    return text in parts or text == _joined(parts)


def _superseded(position: int) -> str:
    return (
        f"messages[{position}] replaces the whole system prompt, as a later system message does "
        'on DeepSeek. Set system_updates="replace" if you mean that, or system_updates="append" '
        "to add it to the prompt."
    )


class ToolLog:
    """The bound tools, as `tool_addition` and `tool_removal` blocks change them."""

    def __init__(self, bound: list[Json], report: Report) -> None:
        self._known = {tool["name"]: tool for tool in bound}
        self._removed: set[str] = set()
        self._unplaced: dict[str, None] = {}
        self._placed: dict[str, int] = {}
        self._report = report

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
            self._report.repair(position, problem, "the addition is left out")
        elif name not in self._placed:
            self._removed.discard(name)
            self._unplaced[name] = None

    def place(self, after_turns: int) -> None:
        self._placed.update(dict.fromkeys(self._unplaced, after_turns))
        self._unplaced.clear()

    def tools(self) -> list[Json]:
        return [tool for name, tool in self._known.items() if name not in self._removed]

    def additions(self) -> dict[str, int]:
        """For each added tool, the number of turns before it; 0 means from the start."""
        return self._placed | dict.fromkeys(self._unplaced, 0)
