"""Which tools the model may call, and whether it must."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from ..errors import InvalidRequestError

Mode = Literal["auto", "none", "required", "forced"]

_KEYWORDS: dict[str, Mode] = {
    "auto": "auto",
    "none": "none",
    "any": "required",
    "required": "required",
}


@dataclass(frozen=True)
class ToolChoice:
    """A tool choice, checked against the declared tools."""

    mode: Mode
    """`required` demands a call to any allowed tool, and `forced` to the only one."""
    allowed: tuple[str, ...]
    """The names of the tools that may be called."""

    @property
    def must_call(self) -> bool:
        return self.mode in ("required", "forced")


def read_tool_choice(choice: Any, declared: Sequence[str]) -> ToolChoice:
    """Read LangChain's, OpenAI's or Anthropic's spelling."""
    match choice:
        case None | False:
            return _choose("auto", declared, declared)
        case True:
            return _choose("required", declared, declared)
        case str(name) if name not in _KEYWORDS and name in declared:
            return _choose("forced", [name], declared)
        case str(word) | {"type": str(word)} if word.strip().lower() in _KEYWORDS:
            return _choose(_KEYWORDS[word.strip().lower()], declared, declared)
        case {"allowed_tools": {"tools": list(tools)} as options} | (
            {"type": "allowed_tools", "tools": list(tools)} as options
        ):
            word = str(options.get("mode", "auto")).lower()
            if word in _KEYWORDS:
                return _choose(_KEYWORDS[word], [_name(tool) for tool in tools], declared)
    return _choose("forced", [_name(choice)], declared)


def _name(reference: Any) -> str:
    match reference:
        case str(name) | {"function": {"name": str(name)}} | {"name": str(name)}:
            return name
    raise InvalidRequestError(
        'tool_choice must be "auto", "none", "any", "required", a tool, or allowed_tools.'
    )


def _choose(mode: Mode, names: Sequence[str], declared: Sequence[str]) -> ToolChoice:
    wanted = set(names)
    if undeclared := sorted(wanted.difference(declared)):
        raise InvalidRequestError(
            f"tool_choice names {undeclared[0][:128]!r}, which is not among the client tools: "
            f"{', '.join(declared) or 'there are none'}."
        )
    if mode == "required" and not wanted:
        raise InvalidRequestError("tool_choice requires a call, but no client tool is allowed.")
    allowed = () if mode == "none" else tuple(name for name in declared if name in wanted)
    return ToolChoice(mode, allowed)
