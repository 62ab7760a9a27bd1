"""Rewrites an agent's request so that it extends the one before it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, SystemMessage

from .._config.call_config import CallConfig
from .._request.content import blocks_of
from .._request.system import MODE_KEY, TOOL_CHANGES, system_text
from .._wire.blocks import text_block
from ..history._updates import superseding
from ._ledger import Entry, Ledger, read_ledger, write_ledger
from ._summary_request import is_summary_request

_FREE_CHARACTERS = 4096  # of prompts: too few to be worth a cache miss


@dataclass(frozen=True)
class CachePlan:
    system: SystemMessage | None
    messages: list[Any]
    tools: list[Any]
    model: str
    entries: list[Entry]
    """The last one has no `reply_id` yet if this request is the first to see it."""
    prompt_budget: int

    @property
    def has_superseded_prompts(self) -> bool:
        return any(entry["prompt"] is not None for entry in self.entries[1:])

    def ledger_after(self, reply_id: str) -> Ledger:
        entries: list[Entry] = [
            {**entry, "reply_id": entry["reply_id"] or reply_id} for entry in self.entries
        ]
        keep_text = self.has_superseded_prompts or _prompt_characters(entries) <= self.prompt_budget
        return write_ledger(self.model, entries, keep_text=keep_text)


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
    # A miss costs the history once. Superseded prompts cost room, in every request and checkpoint.
    budget = max(_FREE_CHARACTERS, sum(map(_characters, messages)))
    has_new_prompt = any(entry["prompt"] is not None for entry in updates)
    is_too_heavy = has_new_prompt and change and _prompt_characters([baseline, *updates]) > budget
    has_no_turn_to_follow = change and (not messages or isinstance(messages[-1], AIMessage))
    if is_too_heavy or has_no_turn_to_follow or not _fit_in_history(updates, messages, config):
        baseline, updates = {"reply_id": "", "prompt": prompt, "tools": list(tools)}, []
    return CachePlan(
        SystemMessage(baseline["prompt"]) if baseline["prompt"] else None,
        _with_updates(messages, updates),
        [tools[name] for entry in (baseline, *updates) for name in entry["tools"]],
        config.model.name,
        [baseline, *updates],
        budget,
    )


def _still_apply(entries: list[Entry], present: set[str | None], tools: Mapping[str, Any]) -> bool:
    """Say whether summarization has kept the entries' replies, and none of their tools is gone."""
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
    """Say whether the route takes these updates, and they would mean the same there."""
    if not config.tools_in_history and any(entry["tools"] for entry in updates):
        return False
    prompts = [entry["prompt"] for entry in updates if entry["prompt"] is not None]
    # A snapshot cannot be empty, and it would supersede the thread's own updates.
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
