"""Keeps an agent's prompt cache warm, by making each request extend the one before it.

The first system prompt and tools are the baseline, which every later request repeats. Each change
is sent as an update inside the history. The ledger, in the agent's state, lists the baseline and
the updates. It lives in users' checkpoints, so every version must stay readable. Version 2 adds
`prompt_digest`. A ledger that cannot be used reads as empty, which starts a new baseline.
"""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any, Literal, NotRequired

from langchain.agents.middleware.types import AgentState, ExtendedModelResponse, ModelRequest
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import AIMessage, BaseMessage, SystemMessage
from langchain_core.runnables import RunnableWithFallbacks
from langgraph.errors import GraphBubbleUp
from langgraph.types import Command
from typing_extensions import TypedDict

from .._config.call_config import CallConfig
from .._flow.steps import Flow
from .._request.content import blocks_of
from .._request.fingerprint import read_fingerprint
from .._request.system import MODE_KEY, TOOL_CHANGES, system_text
from .._request.tools import Tools, is_deferred, normalize_tools
from .._support.reporting import warn
from .._wire.blocks import text_block
from ..errors import SettingsWarning
from ..history._updates import superseding
from ._base import (
    InvokeModel,
    Model,
    ModelCallMiddleware,
    Response,
    Send,
    config_of,
    intercept,
    with_prompt,
)
from ._compaction.summary import answer_tool_names, is_summary_request
from ._sealed import Sealed, seal, unseal

_STATE_KEY = "deepseek_prompt_cache"
_BYPASSED = (
    "PromptCacheMiddleware did nothing, because later middleware swapped the model. List it after "
    "that middleware."
)
_FREE_CHARACTERS = 4096  # old prompts this short are kept, since a cache miss would cost more


class Entry(TypedDict):
    """The baseline, or one change to it."""

    reply_id: str  # the first reply that saw it; the entry goes just before that message
    prompt: str | None  # the whole prompt as it was sent, or None if it did not change
    tools: list[str]  # the tools that it adds


class Ledger(TypedDict):
    version: Literal[2]
    model: str
    entries: list[Entry]
    prompt_digest: NotRequired[str]  # stands for a baseline prompt that is too long to keep


@dataclass(frozen=True)
class CachePlan:
    """The request to send in place of the agent's own, and the ledger that explains it."""

    system: SystemMessage | None
    messages: list[Any]
    tools: list[Any]
    model: str
    entries: list[Entry]
    """The last one has no `reply_id` yet if this request is the first to see it."""
    prompt_budget: int
    """How many characters of prompts the ledger may hold."""

    @property
    def has_superseded_prompts(self) -> bool:
        return any(entry["prompt"] is not None for entry in self.entries[1:])

    def ledger_after(self, reply_id: str) -> Ledger:
        entries: list[Entry] = [
            {**entry, "reply_id": entry["reply_id"] or reply_id} for entry in self.entries
        ]
        keep_text = self.has_superseded_prompts or _prompt_characters(entries) <= self.prompt_budget
        return write_ledger(self.model, entries, keep_text=keep_text)


class _PromptCacheState(AgentState[Any]):
    deepseek_prompt_cache: NotRequired[Sealed]


class PromptCacheMiddleware(ModelCallMiddleware):
    """Keeps DeepSeek's prompt cache warm when other middleware changes the prompt or adds tools.

    The first prompt and tools stay as they were, and each change goes out as an update inside
    the history. List it after any middleware that swaps the model. With another provider's model,
    or at an endpoint without in-history updates, it changes nothing.
    """

    state_schema = _PromptCacheState

    def _call_model(self, request: ModelRequest[Any], send: Send) -> Flow[Response]:
        model: object = request.model
        if isinstance(model, RunnableWithFallbacks) and config_of(model.runnable, {}):
            return (yield from self._call_with_fallbacks(request, send, model))
        if config_of(model, {}) is None:
            return (yield from send(request))
        planner = _Planner(request)
        response = yield from send(intercept(request, planner.call))
        reply = response.result[0] if response.result else AIMessage("")
        if not planner.was_called and read_fingerprint(reply.response_metadata):
            warn(_BYPASSED, SettingsWarning)
        ledger = planner.ledgers.get(reply.id)
        if ledger is None or ledger == unseal(request.state.get(_STATE_KEY)):
            return response
        return ExtendedModelResponse(response, Command(update={_STATE_KEY: seal(ledger)}))

    def _call_with_fallbacks(
        self, request: ModelRequest[Any], send: Send, models: RunnableWithFallbacks[Any, Any]
    ) -> Flow[Response]:
        """Try each model in turn, so that no other provider is sent DeepSeek's updates."""
        errors = []
        for model in models.runnables:
            try:
                return (yield from self._call_model(request.override(model=model), send))  # type: ignore[arg-type]
            except (GeneratorExit, GraphBubbleUp):
                raise
            except models.exceptions_to_handle as error:
                errors.append(error)
        raise errors[0]


class _Planner:
    """Rewrites what the model is finally invoked with."""

    def __init__(self, request: ModelRequest[Any]) -> None:
        self._stored = unseal(request.state.get(_STATE_KEY))
        self._answer_tools = answer_tool_names(request)
        self.was_called = False
        self.ledgers: dict[str | None, Ledger] = {}
        """What to store, by the id of each reply. Other middleware may ask for several."""

    def call(
        self,
        invoke: InvokeModel,
        model: Model,
        system: SystemMessage | None,
        history: list[BaseMessage],
    ) -> Flow[AIMessage]:
        self.was_called = True
        plan = self._plan(self._stored, model, system, history)
        if plan is None:
            return (yield from invoke(model, with_prompt(system, history)))
        try:
            reply = yield from invoke(*_apply(plan, model))
        except ContextOverflowError:
            fresh = plan.has_superseded_prompts and self._plan(None, model, system, history)
            if not fresh:
                raise
            plan = fresh
            reply = yield from invoke(*_apply(plan, model))
        self.ledgers[reply.id] = plan.ledger_after(reply.id or "")
        return reply

    def _plan(
        self, ledger: object, model: Model, system: SystemMessage | None, history: list[BaseMessage]
    ) -> CachePlan | None:
        config = config_of(model, {})
        assert config is not None  # only this package's models are intercepted
        tools = {tool["name"]: tool for tool in normalize_tools(config.tools)}
        # A deferred tool is no part of the prompt until something reveals it. Answer tools go last.
        untracked = [
            tools.pop(name)
            for name, tool in list(tools.items())
            if name in self._answer_tools or (config.tools_in_history and is_deferred(tool))
        ]
        plan = plan_request(ledger, system, history, tools, config)
        return plan and replace(plan, tools=plan.tools + untracked)


def _apply(plan: CachePlan, model: Model) -> tuple[Model, list[BaseMessage]]:
    bound = model.bind(tools=Tools(plan.tools)) if plan.tools else model
    return bound, with_prompt(plan.system, plan.messages)


def plan_request(
    stored: object,
    system: SystemMessage | None,
    messages: Sequence[BaseMessage],
    tools: Mapping[str, Any],
    config: CallConfig,
) -> CachePlan | None:
    """Return the request to send instead, or None to send the one that was given."""
    if not (config.system_in_history or config.tools_in_history) or _changes_tools(system):
        return None
    prompt = system_text(system.content, 0) if system else ""
    entries = read_ledger(stored, config.model.name, prompt)
    present = {message.id for message in messages}
    # A summary is asked for under the prompt and tools that the cache holds, so nothing changes.
    is_replay = is_summary_request(messages)
    if is_replay:
        entries = list(takewhile(lambda entry: entry["reply_id"] in present, entries))
    if not _still_apply(entries, present, tools):
        entries = []
    change = None if is_replay and entries else _change(entries, prompt, tools)
    baseline, *updates = [*entries, change] if change else entries
    # A miss pays for the history once, but old prompts take room in every request and checkpoint.
    # So they are dropped once they are larger than the history.
    budget = max(_FREE_CHARACTERS, sum(map(_characters, messages)))
    has_new_prompt = any(entry["prompt"] is not None for entry in updates)
    is_too_heavy = has_new_prompt and change and _prompt_characters([baseline, *updates]) > budget
    has_no_turn_to_follow = change and (not messages or isinstance(messages[-1], AIMessage))
    if is_too_heavy or has_no_turn_to_follow or not _fit_in_history(updates, messages, config):
        baseline = {"reply_id": "", "prompt": prompt, "tools": list(tools)}
        updates = []
    return CachePlan(
        SystemMessage(baseline["prompt"]) if baseline["prompt"] else None,
        _with_updates(messages, updates),
        [tools[name] for entry in (baseline, *updates) for name in entry["tools"]],
        config.model.name,
        [baseline, *updates],
        budget,
    )


def _still_apply(entries: list[Entry], present: set[str | None], tools: Mapping[str, Any]) -> bool:
    """Return True if the thread still has the entries' replies, and the agent their tools."""
    return all(
        entry["reply_id"] in present and all(name in tools for name in entry["tools"])
        for entry in entries
    )


def _prompt_characters(entries: list[Entry]) -> int:
    return sum(len(entry["prompt"] or "") for entry in entries)


def _characters(message: BaseMessage) -> int:
    reasoning = message.additional_kwargs.get("reasoning_content") or ""
    arguments = [str(call["args"]) for call in getattr(message, "tool_calls", ())]
    return len(message.text) + len(reasoning) + sum(map(len, arguments))


def _change(entries: list[Entry], prompt: str, tools: Mapping[str, Any]) -> Entry | None:
    prompts = [entry["prompt"] for entry in entries if entry["prompt"] is not None]
    known = {name for entry in entries for name in entry["tools"]}
    # The ledger has each update as it was sent, so saved threads keep their bytes and their cache.
    worded = superseding(prompt) if prompts and prompt else prompt
    change: Entry = {
        "reply_id": "",
        "prompt": None if prompts and prompts[-1] in (prompt, worded) else worded,
        "tools": [name for name in tools if name not in known],
    }
    return change if change["prompt"] is not None or change["tools"] else None


def _fit_in_history(
    updates: list[Entry], messages: Sequence[BaseMessage], config: CallConfig
) -> bool:
    """Return True if the endpoint takes these updates, and they would keep their meaning."""
    if not config.tools_in_history and any(entry["tools"] for entry in updates):
        return False
    prompts = [entry["prompt"] for entry in updates if entry["prompt"] is not None]
    # An update cannot be empty, and it would supersede the thread's own later system messages.
    later = messages[len(_opening(messages)) :]
    has_own = any(isinstance(message, SystemMessage) and message.text for message in later)
    return not prompts or (config.system_in_history and all(prompts) and not has_own)


def _opening(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """Return the thread's own leading system messages, which are part of every prompt."""
    return list(
        takewhile(
            lambda message: (
                isinstance(message, SystemMessage) and MODE_KEY not in message.additional_kwargs
            ),
            messages,
        )
    )


def _changes_tools(system: SystemMessage | None) -> bool:
    return system is not None and any(kind in TOOL_CHANGES for kind, _ in blocks_of(system.content))


def _with_updates(messages: Sequence[BaseMessage], updates: list[Entry]) -> list[BaseMessage]:
    opening = [system_text(message.content, 0) for message in _opening(messages)]
    before = {entry["reply_id"]: _update_message(entry, opening) for entry in updates}
    last = before.pop("", None)
    merged: list[BaseMessage] = []
    for message in messages:
        merged += [before[message.id], message] if message.id in before else [message]
    return [*merged, last] if last else merged


def _update_message(entry: Entry, opening: list[str]) -> SystemMessage:
    texts = [entry["prompt"], *opening] if entry["prompt"] else []
    content: list[Any] = [text_block(text) for text in texts]
    content += [
        {"type": "tool_addition", "tool": {"type": "tool_reference", "name": name}}
        for name in entry["tools"]
    ]
    return SystemMessage(content, additional_kwargs={MODE_KEY: "replace"})


def write_ledger(model: str, entries: list[Entry], *, keep_text: bool) -> Ledger:
    if keep_text:
        return {"version": 2, "model": model, "entries": entries}
    baseline, *updates = entries
    return {
        "version": 2,
        "model": model,
        "entries": [{**baseline, "prompt": ""}, *updates],
        "prompt_digest": _digest(baseline["prompt"] or ""),
    }


def read_ledger(stored: Any, model: str, current_prompt: str) -> list[Entry]:
    """Return the entries of a sound ledger for this model, or else none."""
    match stored:
        case {"version": 1 | 2, "entries": [{"prompt": str()}, *_] as entries}:
            if stored.get("model") != model or not all(map(_is_entry, entries)):
                return []
        case _:
            return []
    baseline, *updates = stored["entries"]
    if "prompt_digest" not in stored:
        return [baseline, *updates]
    if stored["prompt_digest"] != _digest(current_prompt):
        return []
    return [{**baseline, "prompt": current_prompt}, *updates]  # type: ignore[typeddict-item]


def _is_entry(entry: object) -> bool:
    match entry:
        case {"reply_id": str(), "prompt": str() | None, "tools": list(tools)}:
            return all(isinstance(name, str) for name in tools)
    return False


def _digest(prompt: str) -> str:
    return hashlib.sha256(prompt.encode(errors="surrogatepass")).hexdigest()
