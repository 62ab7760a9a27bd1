"""Runs the probes, and works out the arguments that suit the endpoint."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from .._config.call_config import CallConfig
from ..chat_models import ChatDeepSeekMessages
from ..errors import DeepSeekError, DeepSeekWarning
from . import probes

Probe = Callable[[ChatDeepSeekMessages], None]

PROBES: dict[str, Probe] = {
    "chat": probes.chat,
    "streaming": probes.streaming,
    "thinking off": probes.thinking_off,
    "thinking and its replay": probes.thinking,
    "tool turn with no thinking": probes.tool_history,
    "native tools": probes.native_tools,
    "forced choice": probes.forced_choice,
    "structured output": probes.structured_output,
    "system updates in history": probes.system_updates,
    "an update drops old rules": probes.dropped_rule,
    "tool updates in history": probes.tool_updates,
    "prompt cache": probes.prompt_cache,
    "shared prefix is cached": probes.shared_prefix,
    "images": probes.images,
    "files": probes.files,
    "token counting": probes.token_counting,
}
_SYSTEM_UPDATES = ("system updates in history", "an update drops old rules")
# What to set when a probe fails. The probes that follow it are run with that.
_WORKAROUNDS: dict[str, dict[str, Any]] = {
    "streaming": {"reply_mode": "whole", "disable_streaming": True},
    "thinking and its replay": {"thinking": False},
    "native tools": {"tool_mode": "prompt"},
}
_FATAL_CODES = ("AUTH", "MISSING_CREDENTIAL", "QUOTA")


@dataclass(frozen=True)
class Finding:
    probe: str
    works: bool
    problem: str = ""
    """In our own words, so that it is safe to share."""
    detail: str = ""
    """The whole error, which may name the host."""
    is_surprise: bool = False
    """Whether DeepSeek itself differs here from what the package assumes."""
    is_fatal: bool = False


def survey(model: ChatDeepSeekMessages, announce: Callable[[str], None]) -> Iterator[Finding]:
    """Yield each probe's finding. It stops if chat fails, or the key or the balance does."""
    config = CallConfig(model)
    for name, probe in PROBES.items():
        announce(name)
        finding = _run(name, probe, model, _assumed(name, config))
        yield finding
        if finding.is_fatal:
            return
        if name in _WORKAROUNDS and not finding.works:
            model = model.model_copy(update=_WORKAROUNDS[name])


def _run(name: str, probe: Probe, model: ChatDeepSeekMessages, assumed: bool | None) -> Finding:
    try:
        with warnings.catch_warnings(action="ignore", category=DeepSeekWarning):
            probe(model)
    except probes.ProbeFailedError as failure:
        return Finding(name, False, str(failure), "", assumed is True, is_fatal=name == "chat")
    except DeepSeekError as error:
        problem = f"{error.code} (HTTP {error.status_code})" if error.status_code else error.code
        # A gateway may forbid Files alone.
        is_fatal = name == "chat" or (error.code in _FATAL_CODES and error.status_code != 403)
        is_surprise = assumed is True and not is_fatal
        return Finding(name, False, problem, str(error), is_surprise, is_fatal)
    return Finding(name, True, is_surprise=assumed is False)


def _assumed(name: str, config: CallConfig) -> bool | None:
    """Say what the package assumes of DeepSeek. Of other endpoints it assumes nothing."""
    if not (config.is_official and config.model.context_window):
        return None
    if name == "tool updates in history":
        return config.model.in_history_updates
    if name in _SYSTEM_UPDATES:  # Pro may follow one too, as user text
        return config.model.in_history_updates or None
    return config.model.images if name in ("images", "files") else True


def suggest_arguments(model: ChatDeepSeekMessages, findings: list[Finding]) -> dict[str, Any]:
    """Return the arguments that the endpoint needs, beside its URL and key."""
    works, config = {finding.probe: finding.works for finding in findings}, CallConfig(model)
    arguments: dict[str, Any] = {"model": model.model}
    if len(works) < len(PROBES):
        return arguments
    for name, workaround in _WORKAROUNDS.items():
        arguments |= {} if works[name] else workaround
    takes_updates = all(works[name] for name in _SYSTEM_UPDATES)
    if takes_updates != config.system_in_history and not (config.is_official and takes_updates):
        arguments["mid_conversation_system_messages"] = takes_updates
    takes_tool_updates = works["tool updates in history"] and works["native tools"]
    if takes_tool_updates != config.tools_in_history:
        arguments["mid_conversation_tools"] = takes_tool_updates
    if works["images"] != config.model.images:
        arguments["models"] = {config.model.name: {"images": works["images"]}}
    if works["images"] and not works["files"]:
        arguments["attachments"] = {"upload": False}
    return arguments
