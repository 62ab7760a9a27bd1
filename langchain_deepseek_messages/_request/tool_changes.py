"""Follows the tools that system messages add and remove through a history."""

from typing import Any

from .._wire.json import Json
from ..errors import InvalidRequestError, SettingsWarning
from .content import blocks_of
from .tools import client_tool_names, normalize_tool
from .warnings import Warnings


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
