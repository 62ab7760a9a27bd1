"""The reply to one request, as it is assembled."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from .._wire.json import Json, parse_arguments
from ..replay import BlockKind

TURN_ENDED = frozenset({"end_turn", "stop_sequence", "tool_use"})
_WHOLE_CALLS = frozenset({"end_turn", "tool_use"})

CUT = "The call was cut off before its arguments were complete."
MALFORMED = "The call's arguments are not a JSON object."
NOT_ALLOWED = "The call is to a tool that was not allowed."
_REFUSED = "The reply was refused by moderation."


@dataclass(slots=True, eq=False)
class Block:
    kind: BlockKind
    index: int
    parts: list[str] = field(default_factory=list)  # text, thinking, or argument fragments
    id: str = ""
    name: str = ""
    signature: str | None = None
    citations: list[Json] = field(default_factory=list)
    wire: Json = field(default_factory=dict)  # a server tool's block, as it came
    arguments: Json = field(default_factory=dict)
    error: str | None = None  # why a call must not run
    blocks_at_close: int | None = None  # how many the reply had when this one closed

    @property
    def text(self) -> str:
        return "".join(self.parts)


class Listener:
    """Is told how a reply grows. This one ignores it, which is all that `invoke` needs."""

    written = 0
    """How many chunks the caller has been given."""

    def take(self) -> Sequence[object]:
        """Return the chunks that are ready."""
        return ()

    def release(self) -> None: ...
    def began(self, reply: "Reply") -> None: ...
    def opened(self, block: Block) -> None: ...
    def grew(self, block: Block, text: str) -> None: ...
    def closed(self, block: Block) -> None: ...
    def rejected(self, call: Block) -> None: ...


class Reply:
    """Collects blocks, and decides which of the calls may run.

    Args:
        listener: Is told of each change.
        first_index: The index of the first block. A follow-up continues an earlier reply's.
        names: The callers' own names for tools, by the name that was sent.
        allowed: The sent names that may be called, or None to leave that to the caller.
    """

    def __init__(
        self,
        listener: Listener,
        first_index: int,
        names: Mapping[str, str],
        allowed: Collection[str] | None,
    ) -> None:
        self.id = ""
        self.model = ""
        self.request_id: str | None = None
        self.blocks: list[Block] = []
        self.usage: Json = {}
        self.stop_reason: str | None = None
        self.details: Json = {}
        self.skipped_types: list[str] = []
        self._listener = listener
        self._first_index = first_index
        self._names = names
        self._allowed = allowed

    @property
    def calls(self) -> list[Block]:
        return [block for block in self.blocks if block.kind == "tool_use"]

    def begin(self, message_id: str, model: str) -> None:
        self.id, self.model = message_id, model
        self._listener.began(self)

    def open(self, kind: BlockKind) -> Block:
        self.blocks.append(block := Block(kind, self._first_index + len(self.blocks)))
        return block

    def open_call(self, call_id: str, name: str) -> Block:
        call = self.open("tool_use")
        call.id, call.name = call_id, self._names.get(name, name)
        if self._allowed is not None and name not in self._allowed:
            call.error = NOT_ALLOWED
        self._listener.opened(call)
        return call

    def append(self, block: Block, text: str) -> None:
        block.parts.append(text)
        self._listener.grew(block, text)

    def close(self, block: Block) -> None:
        block.blocks_at_close = len(self.blocks)
        self._listener.closed(block)

    def settle(self) -> None:
        """Judge the calls, once the reply has ended or has broken off."""
        self._listener.release()
        ended_well = self.stop_reason in _WHOLE_CALLS
        for call in self.calls:
            # No fragments means no arguments only if the model ended well or moved on.
            moved_on = call.blocks_at_close not in (None, len(self.blocks))
            arguments = parse_arguments(call.text or ("{}" if ended_well or moved_on else ""))
            if arguments is None:
                call.error = call.error or (MALFORMED if ended_well else CUT)
            else:
                call.arguments = arguments
            if self.stop_reason == "refusal":  # which can come after the whole answer
                call.error = _REFUSED
            if call.error:
                self._listener.rejected(call)
