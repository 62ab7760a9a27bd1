"""The reply to one request, as it is assembled."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from .._support.reporting import logger
from .._wire.json import Json, parse_arguments
from .inspection import MarkupFilter, RepeatFilter, StopFilter, ends_in_call, makes_up_result
from .parts import Fault, Part, Rejection, TextPart, ThinkingPart, ToolCallPart, WebPart

TURN_ENDED = frozenset({"end_turn", "stop_sequence", "tool_use"})
_WHOLE_CALLS = frozenset({"end_turn", "tool_use"})


class Listener:
    """Is told how a reply grows. This one ignores it, which is all that `invoke` needs."""

    is_watched = False
    """Whether the caller sees the reply as it grows."""
    answer_chunks = 0
    """How many chunks of anything but thinking the caller has been given."""

    def take(self) -> Sequence[object]:
        """Return the chunks that are ready."""
        return ()

    def release(self) -> None: ...
    def began(self, reply: "ModelReply") -> None: ...
    def opened(self, call: ToolCallPart) -> None: ...
    def grew(self, part: Part, text: str) -> None: ...
    def closed(self, part: Part) -> None: ...
    def rejected(self, call: ToolCallPart) -> None: ...

    def replay(self, reply: "ModelReply") -> None:
        """Be told all at once of a reply that grew unseen."""
        self.began(reply)
        for part in reply.parts:
            if isinstance(part, ToolCallPart):
                self.opened(part)
            if part.pieces:
                self.grew(part, part.text)
            self.closed(part)
        for call in reply.calls:
            if call.fault:
                self.rejected(call)


UNWATCHED = Listener()


@dataclass(frozen=True)
class CallRules:
    """What a request allows of its reply."""

    names: Mapping[str, str]
    """The caller's own names for tools, by the name that was sent."""
    allowed: Collection[str] | None
    """The sent names that may be called, or None to leave that to the caller."""
    find_fault: Callable[[str, Json], Rejection | None]
    """Says why a tool must not run with these arguments, if it must not."""
    needs_arguments: Callable[[str], bool]
    said_before: str
    """The text of the reply that this one follows up."""
    may_be_empty: bool
    """Whether a reply with no blocks is left for a correction, and not sent for again."""
    takes_one_call: bool
    """Whether every call after the first is left out, since the service cannot be told so."""
    stops: Sequence[str]
    """The stop sequences that the service will ignore."""


class ModelReply:
    """Collects parts, and decides which of the calls may run.

    Args:
        listener: Is told of each change.
        rules: Say which calls may run.
    """

    def __init__(self, listener: Listener, rules: CallRules) -> None:
        self.id = ""
        self.model = ""
        self.status: int | None = None
        self.request_id: str | None = None
        self.parts: list[Part] = []
        self.usage: Json = {}
        self.has_final_usage = False
        self.first_token_at: float | None = None
        self.stop_reason: str | None = None
        self.details: Json = {}
        self.skipped_types: list[str] = []
        self.is_broken = False
        """Whether the request failed before the reply was complete."""
        self.listener = listener
        self.first_index = 0
        """The index of its first part. A follow-up continues an earlier reply's."""
        self.is_empty = False
        """Whether the model ended its turn without a single block."""
        self.rules = rules
        self._repeats = RepeatFilter(rules.said_before)
        self._flaws: set[str] = set()
        self._surplus_calls: set[Part] = set()
        self._stops = StopFilter(rules.stops)
        self._markup = MarkupFilter()
        self._filtered: TextPart | None = None

    @property
    def calls(self) -> list[ToolCallPart]:
        return [part for part in self.parts if isinstance(part, ToolCallPart)]

    @property
    def text(self) -> str:
        return "".join(part.text for part in self.parts if isinstance(part, TextPart))

    @property
    def has_valid_call(self) -> bool:
        return any(call.fault is None for call in self.calls)

    @property
    def has_leaked_markup(self) -> bool:
        """Whether it wrote a tool call as text, and made no real one."""
        return self._markup.has_found_markup and not self.calls

    @property
    def has_written_call(self) -> bool:
        """Whether its text acts out a call or its result, and it made no real call."""
        if self.calls or not self.has_ended_turn or not self.tool_names:
            return False
        text, tools = self.text, self.tool_names
        return ends_in_call(text, tools) or makes_up_result(text, tools)

    @property
    def has_lost_its_call(self) -> bool:
        """Whether it stopped for a tool call that is not there."""
        return self.stop_reason == "tool_use" and not (self.calls or self.skipped_types)

    @property
    def tool_names(self) -> Collection[str]:
        """The sent names of the tools that it may call."""
        return self.rules.names if self.rules.allowed is None else self.rules.allowed

    @property
    def is_only_thinking(self) -> bool:
        """Whether it has no text and no call, though it may have thought or searched."""
        return not (self.calls or self.text.strip() or self._markup.has_found_markup)

    @property
    def is_cut(self) -> bool:
        return self.stop_reason in ("max_tokens", "model_context_window_exceeded")

    @property
    def was_stopped(self) -> bool:
        """Whether a stop sequence, moderation or a pause ended it, which its message will say."""
        stops = ("pause_turn", "refusal", "stop_sequence")
        return self.stop_reason in stops or "stop_sequence" in self.details

    @property
    def has_ended_turn(self) -> bool:
        """Whether the model stopped of its own accord."""
        return self.stop_reason in _WHOLE_CALLS and "stop_sequence" not in self.details

    @property
    def _next_index(self) -> int:
        return self.first_index + len(self.parts)

    def tolerate(self, flaw: str) -> None:
        if flaw not in self._flaws:
            self._flaws.add(flaw)
            logger.info("Tolerated in the stream: %s", flaw)

    def begin(self, message_id: str, model: str) -> None:
        self.id, self.model = message_id, model
        self.listener.began(self)

    def open_text(self) -> TextPart:
        self.parts.append(part := TextPart(self._next_index))
        return part

    def open_thinking(self) -> ThinkingPart:
        self.parts.append(part := ThinkingPart(self._next_index))
        return part

    def open_web(
        self, kind: Literal["server_tool_use", "server_tool_result"], call_id: str, wire: Json
    ) -> WebPart:
        self._release_stop()
        self.parts.append(part := WebPart(self._next_index, kind=kind, id=call_id, wire=wire))
        return part

    def open_call(self, call_id: str, name: str) -> ToolCallPart:
        self._release_stop()
        self.release_text()
        self.first_token_at = self.first_token_at or time.monotonic()
        call = ToolCallPart(self._next_index, id=call_id, name=self.rules.names.get(name, name))
        if self._stops.found or (self.rules.takes_one_call and self.calls):
            self._surplus_calls.add(call)
            return call
        if not name.strip():
            call.reject(Fault.NAMELESS)
        elif self.rules.allowed is not None and name not in self.rules.allowed:
            call.reject(Fault.NOT_ALLOWED)
        self.parts.append(call)
        self.listener.opened(call)
        return call

    def append(self, part: Part, text: str) -> None:
        if self.first_token_at is None and text:
            self.first_token_at = time.monotonic()
        if self.rules.stops and type(part) is TextPart:
            text = self._stops.feed(text)
        self._add(part, text)

    def _add(self, part: Part, text: str) -> None:
        if self._repeats.unrepeated and type(part) is TextPart:
            text = self._repeats.feed(text)
        if type(part) is TextPart and ("<" in text or self._markup.held):
            self._filtered, text = part, self._markup.feed(text, part.pieces)
        if text and part not in self._surplus_calls:
            part.pieces.append(text)
            self.listener.grew(part, text)

    def _release_stop(self) -> None:
        """Show the end of the text, which has turned out to be no stop sequence."""
        if text := self._stops.take():
            self._add([part for part in self.parts if type(part) is TextPart][-1], text)

    def release_text(self) -> None:
        """Show the text that was held back, now that nothing will take its place."""
        if self._filtered and self._markup.held:
            self._filtered.pieces.append(text := self._markup.take())
            self.listener.grew(self._filtered, text)

    def close(self, part: Part) -> None:
        if not (isinstance(part, ToolCallPart) or self._markup.has_found_markup):
            self.release_text()
        self.listener.closed(part)

    def distrust_whole_calls(self) -> None:
        """A message that came whole has an empty input in place of one that was cut or broken."""
        for call in (calls := self.calls):
            is_last = call is calls[-1] and not self._surplus_calls
            may_be_cut = is_last and self.stop_reason not in _WHOLE_CALLS
            if may_be_cut or (not call.pieces and self.rules.needs_arguments(call.name)):
                call.reject(Fault.CUT if may_be_cut else Fault.MALFORMED)

    def settle(self) -> None:
        """Judge the calls, once the reply has ended or has broken off."""
        if not self.is_broken:
            self._release_stop()
            if self._stops.found and self.stop_reason != "refusal":
                self.stop_reason, self.details["stop_sequence"] = "stop_sequence", self._stops.found
        is_correctable = self.has_leaked_markup and self.has_ended_turn
        if not (is_correctable or self.is_broken):
            self.release_text()
        self.listener.release()
        for call in self.calls:
            self._judge(call)
            if call.fault:
                self.listener.rejected(call)

    def _judge(self, call: ToolCallPart) -> None:
        ended_well = self.stop_reason in _WHOLE_CALLS
        # No fragments means no arguments only if the model ended well or moved on.
        takes_none = (ended_well or call.has_moved_on) and not call.has_stray_text
        arguments = parse_arguments(call.text or ("{}" if takes_none else ""))
        if arguments is None or call.has_unread_arguments:
            call.reject(Fault.MALFORMED if ended_well else Fault.CUT)
        else:
            call.arguments = arguments
            call.rejection = call.rejection or self.rules.find_fault(call.name, arguments)
        if self.stop_reason == "refusal":  # which can come after the whole answer
            call.rejection = Rejection(Fault.REFUSED)
