"""The prompt-cache ledger: a thread's first prompt and tools, and each change to them.

It lives in users' checkpoints, so every version must stay readable. Version 2 adds `prompt_digest`.
A ledger that cannot be used reads as empty, which starts a new baseline.
"""

import hashlib
from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from ..history._updates import superseding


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


def without_withdrawn(entries: list[Entry], prompt: str) -> list[Entry]:
    """Keep only the prompts that this one starts with. Without the baseline, nothing is left."""
    if not entries or not prompt.startswith(entries[0]["prompt"] or ""):
        return []
    baseline, *updates = entries
    kept = [baseline]
    for entry in updates:
        old = entry["prompt"]
        if old is None or superseding(prompt).startswith(old) or prompt.startswith(old):
            kept.append(entry)
        elif entry["tools"]:
            kept.append({**entry, "prompt": None})
    return kept


def _is_entry(entry: object) -> bool:
    match entry:
        case {"reply_id": str(), "prompt": str() | None, "tools": list(tools)}:
            return all(isinstance(name, str) for name in tools)
    return False


def _digest(prompt: str) -> str:
    return hashlib.sha256(prompt.encode(errors="surrogatepass")).hexdigest()
