"""Follows what system messages change through a history: the prompt, and the set of tools."""

from collections.abc import Container, Sequence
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

    base: tuple[str, ...]
    """The texts that lead the history, or that replaced the prompt."""
    appended: list[str]
    count: int
    """How many of the appended texts belong to this prompt."""
    length: int

    @classmethod
    def of(cls, base: Sequence[str]) -> "_Prompt":
        return cls(tuple(base), [], 0, len(_SEPARATOR.join(base)))

    @property
    def text(self) -> str:
        """A text that was appended twice stands once, in its later place, so that it still wins."""
        newest_first = dict.fromkeys(reversed(self.appended[: self.count]))
        return _SEPARATOR.join([*self.base, *reversed(newest_first)])

    def plus(self, texts: list[str], known: Container[str]) -> "_Prompt":
        if self.appended[-len(texts) :] == texts:
            return self
        self.appended.extend(texts)
        added = sum(len(_SEPARATOR) + len(text) for text in texts if text not in known)
        length = self.length + added - (0 if self.length else len(_SEPARATOR))
        return _Prompt(self.base, self.appended, len(self.appended), length)

    def reads(self, other: "_Prompt") -> bool:
        if self.appended is other.appended:
            return self.count == other.count
        return self.length == other.length and self.text == other.text


class PromptLog:
    """The whole prompt at each point where it changes.

    Args:
        first: The call's `system` argument, which stays ahead of every prompt.
    """

    def __init__(
        self,
        mode: SystemUpdates | None,
        *,
        in_history: bool,
        first: object = None,
    ) -> None:
        self._in_history = in_history
        self._mode = mode or "append"
        self._first = _system_argument(first)
        self._in_force = self._last_placed = _Prompt.of(())
        self._appended: set[str] = set()
        self._placed = {0: self._in_force}  # by the number of turns before each
        self._written = 0
        self._written_by: dict[int, int] = {}  # the length of all system text up to each

    def apply(self, run: list[tuple[int, BaseMessage]], *, leading: bool) -> None:
        """Apply adjacent system messages as one update."""
        base = list(self._in_force.base) if leading else None
        appended: list[str] = []
        for position, message in run:
            own_mode, text = _own_mode(message, position), system_text(message.content, position)
            if not text:
                continue
            replaces = (own_mode or self._mode) == "replace"
            if own_mode == "replace" or (replaces and base is None):
                base, appended = [], []
            is_base = (leading or replaces) and not appended
            (base if base is not None and is_base else appended).append(text)
            self._written += len(text) + len(_SEPARATOR)
        if base is not None:
            self._in_force, self._appended = _Prompt.of(base), set()
        self._append(appended)

    def _append(self, texts: list[str]) -> None:
        prompt = self._in_force
        news = [text for text in dict.fromkeys(texts) if text not in prompt.base]
        if news and not prompt.reads(_Prompt.of(texts)):
            self._in_force = prompt.plus(news, self._appended)
            self._appended.update(news)

    def place(self, after_turns: int) -> None:
        if (self._in_history or not after_turns) and not self._in_force.reads(self._last_placed):
            self._placed[after_turns] = self._last_placed = self._in_force
            self._written_by[after_turns] = self._written

    def snapshots(self, turns: Sequence[WireTurn]) -> dict[int, str]:
        """Return the prompts to send, by the number of turns before each."""
        if not self._in_force.reads(self._last_placed):
            # An update with no turn to follow goes to the top, where older ones would beat it.
            return {0: self._text_of(self._in_force)}
        places = [0, *self._worth_keeping(turns)]
        return {after: self._text_of(self._placed[after]) for after in places}

    def _text_of(self, prompt: _Prompt) -> str:
        return _SEPARATOR.join(filter(None, (self._first, prompt.text)))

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


def _system_argument(given: object) -> str:
    if not isinstance(given, str | list | None):
        raise InvalidRequestError("system must be a string, or a list of text blocks.")
    return system_text(given or "", 0)


def _own_mode(message: BaseMessage, position: int) -> SystemUpdates | None:
    mode: SystemUpdates | None = message.additional_kwargs.get(MODE_KEY)
    if mode not in (None, *get_args(SystemUpdates)):
        raise InvalidRequestError(
            f'messages[{position}]: {MODE_KEY} must be "replace" or "append".'
        )
    return mode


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
