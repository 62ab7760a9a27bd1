"""The one reader of arguments, whether they go to the constructor, to `bind` or to a call."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from .._http.endpoint import KEY_HEADERS
from .._support.reporting import warn
from .._wire.json import option_of
from ..errors import InvalidRequestError, SettingsWarning
from .peers import HARMLESS, HINTS, HOLDERS, REFUSED, SPELLINGS, asks_for_nothing, refusal
from .secrets import revealed
from .settings import SETTING_NAMES, Settings, names_with

TOOL_ARGUMENTS = frozenset({"tools", "tool_choice"})
CALL_OPTIONS = TOOL_ARGUMENTS | {"parallel_tool_calls", "response_format", "strict", "system"}
"""The arguments that are no settings. A model keeps those of its constructor in `extra_body`."""
CALL_ARGUMENTS = SETTING_NAMES | CALL_OPTIONS

CREDENTIALS = ("api_key", "auth_token")
BOUND_CREDENTIALS = "_bound_credentials"
"""The private argument under which a binding lists those of its own."""
BOUND_HEADERS = "_bound_headers"
_BOUND_MARKS = (BOUND_CREDENTIALS, BOUND_HEADERS)

# Read as settings, these cannot contradict our own rules.
_BODY_FIELDS = names_with("body", Settings) | CALL_OPTIONS
_RESERVED_FIELDS = frozenset({"messages", "stream"})


_ARGUMENT_NAMES = CALL_ARGUMENTS.union(
    SPELLINGS, HOLDERS, HARMLESS, HINTS, REFUSED, ["disable_parallel_tool_use"]
)


@dataclass(frozen=True, slots=True)
class CanonicalArguments:
    """Arguments under our own names, and the names of those that have no effect."""

    values: dict[str, Any] = field(default_factory=dict)
    ignored: list[str] = field(default_factory=list)

    def warn_of_ignored(self) -> None:
        for name in self.ignored:
            advice = HINTS.get(name, "Check its spelling, or put it in extra_body to send it.")
            warn(f"{name!r} has no effect. {advice}", SettingsWarning)


def read_arguments(
    given: Mapping[str, Any], known: Collection[str] = CALL_ARGUMENTS
) -> CanonicalArguments:
    """Bring arguments to the `known` names. A value of `None` means unset."""
    values: dict[str, Any] = {}
    options: dict[str, Any] = {}
    ignored: list[str] = []
    if all(value is None for value in given.values()):  # as in most calls
        return CanonicalArguments(values, ignored)
    for spelling, value in _flatten(_over_bound(given)).items():
        name = SPELLINGS.get(spelling, spelling)
        if is_inert(name, value):
            continue
        if name in known:
            _set_once(values, name, value, spelling)
        elif name in CALL_OPTIONS:
            _set_once(options, name, value, spelling)
        elif name not in REFUSED:
            ignored.append(name)
        elif not asks_for_nothing(name, value):
            raise refusal(name)
    if options:
        values["extra_body"] = {**values.get("extra_body", {}), **options}
    _lift_from_extra_body(values, known)
    _lift_from_profile(values)
    if option_of(values, "thinking", "budget_tokens"):
        ignored.append("budget_tokens")
    return CanonicalArguments(values, ignored)


def is_inert(name: str, value: object) -> bool:
    """Return True if an argument means nothing to the settings."""
    return value is None or name in HARMLESS or (name[:1] == "_" and name not in _BOUND_MARKS)


def _over_bound(given: Mapping[str, Any]) -> dict[str, Any]:
    """Lay a call's headers over the bound ones, and let its credential replace theirs."""
    rest = {name: value for name, value in given.items() if value is not None}
    bound, headers = rest.pop(BOUND_CREDENTIALS, ()), rest.pop(BOUND_HEADERS, {})
    own_headers = rest.pop("default_headers", {}) if headers else {}
    own_headers = {} if own_headers == headers else own_headers
    if any(SPELLINGS.get(name, name) in CREDENTIALS for name in rest.keys() - bound):
        rest = {name: value for name, value in rest.items() if name not in bound}
        headers = without_credentials(headers)
    return (
        rest | {"default_headers": {**headers, **own_headers}} if headers or own_headers else rest
    )


def without_credentials(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: headers[name] for name in headers if name.strip().lower() not in KEY_HEADERS}


def _set_once(values: dict[str, Any], name: str, value: object, spelling: str) -> None:
    earlier = values.setdefault(name, value)
    if earlier is not value and earlier != value:
        raise InvalidRequestError(f"{name} is given twice, once as {spelling}. Give it once.")


def _flatten(given: Mapping[str, Any]) -> dict[str, Any]:
    """Unpack `model_kwargs`, and the objects in which the peers nest arguments."""
    flat = dict(given)
    body = {}
    for name, value in (flat.pop("model_kwargs", None) or {}).items():
        if name in _ARGUMENT_NAMES:
            flat[name] = value
        else:
            body[name] = value  # as in the peers, the rest are request fields
    if body:
        flat["extra_body"] = body | dict(flat.get("extra_body") or {})
    for holder in HOLDERS:
        if isinstance(flat.get(holder), Mapping):
            flat |= flat.pop(holder)
    return _with_parallel_tool_calls(flat)


def _with_parallel_tool_calls(arguments: dict[str, Any]) -> dict[str, Any]:
    """Read Anthropic's spelling, which asks the opposite."""
    if (is_disabled := arguments.pop("disable_parallel_tool_use", None)) is not None:
        arguments["parallel_tool_calls"] = not is_disabled
    return arguments


def _lift_from_extra_body(values: dict[str, Any], known: Collection[str]) -> None:
    """Move the fields of `extra_body` that are settings out of it."""
    if not isinstance(values.get("extra_body"), Mapping):
        return
    body = values["extra_body"] = _with_parallel_tool_calls(dict(values["extra_body"]))
    if reserved := body.keys() & _RESERVED_FIELDS:
        raise InvalidRequestError(f"extra_body cannot set {min(reserved)!r}.")
    if isinstance(body.get("output_config"), Mapping):
        rest = dict(body.pop("output_config"))
        body |= {SPELLINGS[name]: rest.pop(name) for name in ("effort", "format") if name in rest}
        body |= {"output_config": rest} if rest else {}
    for spelling in list(body):
        name = "stop" if spelling == "stop_sequences" else spelling  # the service's own name
        if name in _BODY_FIELDS and name in known:
            value = body.pop(spelling)
            if value is not None:
                values[name] = revealed(value)


def _lift_from_profile(values: dict[str, Any]) -> None:
    """Read the settings that a profile states, as `ChatAnthropic` does."""
    profile = values.get("profile")
    if isinstance(profile, DerivedProfile):
        del values["profile"]  # it describes the model that it was derived from
    elif isinstance(profile, Mapping):
        for name in SETTING_NAMES & profile.keys():
            if name.startswith("mid_conversation_"):
                values.setdefault(name, profile[name])


class DerivedProfile(dict[str, Any]):
    """A profile that was worked out from the settings, and that the user did not give."""
