"""Keeps an agent's prompt cache warm, by making each request extend the one before it.

The first system prompt and tools are the baseline, which every later request repeats. Each change
is sent as an update inside the history. The ledger, in the agent's state, lists the baseline and
the updates.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any, NotRequired

from langchain.agents.middleware.types import (
    AgentState,
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
)
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import AIMessage, BaseMessage, SystemMessage
from langchain_core.runnables import RunnableWithFallbacks
from langgraph.errors import GraphBubbleUp
from langgraph.types import Command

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
    is_users_turn,
    with_prompt,
)
from ._compaction.summary import answer_tool_names, is_summary_request
from ._prompt_ledger import Entry, Ledger, read_ledger, without_withdrawn, write_ledger
from ._sealed import Sealed, seal, unseal

_STATE_KEY = "deepseek_prompt_cache"
_BYPASSED = (
    "PromptCacheMiddleware did nothing, because later middleware swapped the model. List it after "
    "that middleware."
)
_FREE_CHARACTERS = 4096  # old prompts this short are kept, since a cache miss would cost more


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

    Args:
        keep_old_prompts: At a user's turn, an earlier prompt stays in the request only if the new
            one starts with it. True keeps them all, which saves a cache miss. The model can then
            still read a prompt that you have withdrawn.
    """

    state_schema = _PromptCacheState

    def __init__(self, keep_old_prompts: bool = False) -> None:
        self._keep_old_prompts = keep_old_prompts

    def _call_model(self, request: ModelRequest[Any], send: Send) -> Flow[Response]:
        model: object = request.model
        if isinstance(model, RunnableWithFallbacks) and config_of(model.runnable, {}):
            return (yield from self._call_with_fallbacks(request, send, model))
        stored = unseal(request.state.get(_STATE_KEY))
        withdraws = not self._keep_old_prompts and is_users_turn(request.state["messages"])
        ledger = None
        if config_of(model, {}) is None:
            response = yield from send(request)
        else:
            planner = _Planner(request, stored, withdraws=withdraws)
            response = yield from send(intercept(request, planner.call))
            ledger = planner.ledger_after(response)
        # If another model took the user's turn, the old prompts must not come back later in it.
        if ledger == stored or (ledger is None and not withdraws):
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

    def __init__(self, request: ModelRequest[Any], stored: object, *, withdraws: bool) -> None:
        self._stored = stored
        self._withdraws = withdraws
        self._answer_tools = answer_tool_names(request)
        self._was_called = False
        self._ledgers: dict[str | None, Ledger] = {}  # other middleware may ask for several replies

    def ledger_after(self, response: ModelResponse[Any]) -> Ledger | None:
        """Return what to store, or None if this reply did not answer a planned request."""
        reply = response.result[0] if response.result else AIMessage("")
        if not self._was_called and read_fingerprint(reply.response_metadata):
            warn(_BYPASSED, SettingsWarning)
        return self._ledgers.get(reply.id)

    def call(
        self,
        invoke: InvokeModel,
        model: Model,
        system: SystemMessage | None,
        history: list[BaseMessage],
    ) -> Flow[AIMessage]:
        self._was_called = True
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
        self._ledgers[reply.id] = plan.ledger_after(reply.id or "")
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
        plan = plan_request(ledger, system, history, tools, config, withdraws=self._withdraws)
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
    *,
    withdraws: bool,
) -> CachePlan | None:
    """Return the request to send instead, or None to send the one that was given."""
    if not (config.system_in_history or config.tools_in_history) or _changes_tools(system):
        return None
    prompt = system_text(system.content, 0) if system else ""
    entries = read_ledger(stored, config.model.name, prompt)
    if withdraws:
        entries = without_withdrawn(entries, prompt)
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
