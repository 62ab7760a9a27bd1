"""From an OpenAI chat-completions request to one plain-text prompt."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from langchain_core.messages import BaseMessage
from pydantic import BaseModel, ConfigDict, Field

from .._config.call_config import CallConfig
from .._config.settings import Settings, validated
from .._http.endpoint import OFFICIAL_BASE_URL
from .._request.content import ToolResult
from .._request.history import HistoryWalker
from .._request.media import Attachment
from .._request.messages import to_message
from .._request.pending_warnings import Warnings
from .._request.system import system_text
from .._request.tool_calls import FAILED, Reminder, TurnPair
from .._request.tool_choice import ToolChoice, read_tool_choice
from .._request.tools import client_tool_names, normalize_tools
from .._request.turns import UserContent
from .._wire.blocks import ToolUseBlock
from .._wire.json import Json, mend_surrogates
from ..catalog import ModelAlias
from ..errors import InvalidRequestError, UnsupportedContentError
from . import _markup as markup

_SAMPLING = ("max_tokens", "temperature", "top_p", "presence_penalty", "frequency_penalty", "seed")


@dataclass(frozen=True, kw_only=True)
class StandardRequest:
    """A request that needs nothing from its backend but text completion."""

    requested_model: str
    resolved_model: str
    final_prompt: str
    tool_names: tuple[str, ...]
    """The tools that the prompt describes. Give these to the parser."""
    tool_choice: ToolChoice
    thinking: bool
    search: bool
    """Only a flag, for a backend that can search. It does not change the prompt."""
    stream: bool
    max_tokens: int | None
    temperature: float | None
    top_p: float | None
    presence_penalty: float | None
    frequency_penalty: float | None
    seed: int | None
    stop: tuple[str, ...]

    def completion_payload(self) -> dict[str, Any]:
        """Return the body for an OpenAI-style `/completions` route."""
        sampling = {name: getattr(self, name) for name in _SAMPLING}
        return {
            "model": self.resolved_model,
            "prompt": self.final_prompt,
            "stream": self.stream,
            "stop": [*self.stop, markup.TURN_OPEN],  # or the model may write the next turn too
            **{name: value for name, value in sampling.items() if value is not None},
        }


class _Fields(BaseModel):
    """The fields that the model's own settings do not validate."""

    model_config = ConfigDict(defer_build=True)

    model: str = Field(pattern=r"\S")
    messages: list[Any] = Field(min_length=1)
    search: bool | None = None
    stream: bool = False
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    seed: int | None = None


def normalize_request(
    request: Mapping[str, Any], *, aliases: Mapping[str, str | ModelAlias] | None = None
) -> StandardRequest:
    """Render an OpenAI chat-completions request as one prompt.

    Args:
        request: The request body. `thinking`, `reasoning_effort` and `search`, at the top or in
            `extra_body`, override the model's defaults.
        aliases: Your own names for models, as in `ChatDeepSeekMessages`.

    Raises:
        InvalidRequestError: A field is missing or wrong. The message names it.
        UnsupportedContentError: A message has a part that text cannot carry.
    """
    given = _given_fields(request)
    fields = validated(_Fields, given)
    config = _config(given, aliases or {})
    tools = normalize_tools(given.get("tools", given.get("functions")))
    names = client_tool_names(tools)
    if len(names) < len(tools):
        raise InvalidRequestError("tools: a prompt cannot run server tools. Set `search` instead.")
    choice = read_tool_choice(given.get("tool_choice", given.get("function_call")), names)
    described = markup.describe_tools([t for t in tools if t["name"] in choice.allowed], choice)
    return StandardRequest(
        requested_model=fields.model,
        resolved_model=config.model.name,
        final_prompt=_prompt(write_turns(fields.messages), described, thinking=config.thinking),
        tool_names=choice.allowed,
        tool_choice=choice,
        thinking=config.thinking,
        search=config.model.search if fields.search is None else fields.search,
        max_tokens=config.settings.max_tokens,
        temperature=config.settings.temperature,
        top_p=config.settings.top_p,
        stop=tuple(config.settings.stop or ()),
        **fields.model_dump(exclude={"model", "messages", "search"}),
    )


def _given_fields(request: Mapping[str, Any]) -> Json:
    if not isinstance(request, Mapping) or not isinstance(request.get("extra_body") or {}, Mapping):
        raise InvalidRequestError("The request, and its extra_body, must be JSON objects.")
    merged = {**request, **(request.get("extra_body") or {})}
    given = {name: value for name, value in merged.items() if value is not None}
    if "web_search_options" in given:
        given.setdefault("search", True)
    if "max_completion_tokens" in given:
        given["max_tokens"] = given["max_completion_tokens"]
    if given.get("response_format", {"type": "text"}) != {"type": "text"}:
        raise InvalidRequestError("response_format cannot be enforced. Force a tool instead.")
    return given


def _config(given: Json, aliases: Mapping[str, str | ModelAlias]) -> CallConfig:
    shared = ("model", "thinking", "reasoning_effort", "max_tokens", "temperature", "top_p", "stop")
    overrides = {name: given[name] for name in shared if name in given}
    # A fixed URL keeps the environment out of it.
    return CallConfig(Settings(base_url=OFFICIAL_BASE_URL), {**overrides, "aliases": aliases})


def _prompt(turns: list[tuple[str, str]], tools: str, *, thinking: bool) -> str:
    if tools:
        first = next((place for place, (role, _) in enumerate(turns) if role == "system"), None)
        if first is None:
            turns.insert(0, ("system", tools))
        else:
            turns[first] = "system", markup.paragraphs([tools, turns[first][1]])
    sections = [markup.THINKING_PREAMBLE] if thinking else []
    for role, run in groupby((turn for turn in turns if turn[1]), key=lambda turn: turn[0]):
        sections.append(f"{markup.TURN_OPEN}{role}]\n{markup.paragraphs(t for _, t in run)}")
    return str(mend_surrogates(markup.paragraphs([*sections, f"{markup.TURN_OPEN}assistant]\n"])))


def write_turns(messages: Iterable[Any]) -> list[tuple[str, str]]:
    """Return each turn's role and text."""
    warnings = Warnings()
    writer = _TranscriptWriter(warnings)
    writer.walk([to_message(given, position) for position, given in enumerate(messages)])
    warnings.flush()
    return writer.turns


class _TranscriptWriter(HistoryWalker):
    def __init__(self, warnings: Warnings) -> None:
        super().__init__(warnings, same_model=lambda name: False)
        self.turns: list[tuple[str, str]] = []
        self._system_texts: list[str] = []

    def _write_system_run(self, run: list[tuple[int, BaseMessage]]) -> None:
        self._system_texts += [system_text(message.content, position) for position, message in run]
        if not self._round.awaits_results:  # or it would part a call from its result
            self._end_round()

    def _write_round(self, pairs: list[TurnPair]) -> None:
        for blocks, calls, tail in pairs:
            uses = [
                ToolUseBlock(type="tool_use", id="", name=call.name, input=call.arguments or {})
                for call, _ in calls
            ]
            self.turns.append(("assistant", markup.assistant_text([*blocks, *uses])))
            for call, result in calls:
                self.turns.append(_result_turn(result, call.name, self._warnings))
            self.turns += [_tail_turn(item, self._warnings) for item in tail]
        self.turns += [("system", markup.escape(text)) for text in self._system_texts]
        self._system_texts = []


def _tail_turn(item: UserContent | ToolResult | Reminder, warnings: Warnings) -> tuple[str, str]:
    if isinstance(item, Reminder):
        return "user", markup.escape(item.text)
    if isinstance(item, ToolResult):
        return _result_turn(item, "", warnings)
    return "user", markup.escape(_text(item, warnings))


def _result_turn(result: ToolResult, called: str, warnings: Warnings) -> tuple[str, str]:
    texts = [FAILED if result.failed else "", *(_text(part, warnings) for part in result.parts)]
    return "tool", markup.result_text(result.name or called, markup.paragraphs(texts))


def _text(content: UserContent, warnings: Warnings) -> str:
    if not isinstance(content, Attachment):
        return content["text"]
    problem = UnsupportedContentError(f"{content.label} cannot be carried by a plain-text prompt.")
    if content.placeholder is None:
        raise problem
    warnings.replaced_tool_content(problem)
    return content.placeholder
