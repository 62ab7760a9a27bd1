"""`tool_mode="prompt"`: the same markup and parser, carried in ordinary Messages turns."""

import uuid
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from .._request.body import with_system
from .._request.content import Part, text_block
from .._request.history import Conversation
from .._request.media import Attachment
from .._request.tool_choice import ToolChoice
from .._request.tools import is_server_tool, wire_name
from .._response.reply import Block, Listener, Reply
from .._wire.json import Json
from ..errors import InvalidRequestError
from ..replay import BlockKind
from . import _markup as markup
from ._parser import Answer, Arguments, Call, Event, InvalidCall, Reasoning, ReplyParser


def prompt_input(conversation: Conversation, choice: ToolChoice, *, thinking: bool) -> Json:
    """Return `system` and `messages`, with no tools and no blocks but text and attachments."""
    if any(map(is_server_tool, conversation.tools)):
        raise InvalidRequestError('Server tools need tool_mode="native".')
    allowed = [
        {**tool, "name": wire_name(tool["name"])}
        for tool in conversation.tools
        if tool["name"] in choice.allowed
    ]
    lead = [markup.THINKING_PREAMBLE if thinking else "", markup.describe_tools(allowed, choice)]
    # Each snapshot supersedes the whole prompt, so each must describe the tools.
    prompts = {
        after: markup.paragraphs([*lead, markup.escape(prompt)])
        for after, prompt in conversation.prompts.items()
    }
    return with_system(list(_flatten(conversation.turns)), prompts, {})


def _flatten(turns: list[Json]) -> Iterator[Json]:
    names: dict[str, str] = {}
    for turn in turns:
        blocks = turn["content"]
        if turn["role"] == "assistant":
            names = {block["id"]: block["name"] for block in blocks if block["type"] == "tool_use"}
            content: list[Part] = [text_block(markup.assistant_text(blocks) or "(no text)")]
        else:
            content = [flat for part in blocks for flat in _user_parts(part, names)]
        yield {"role": turn["role"], "content": content}


def _user_parts(part: Any, names: Mapping[str, str]) -> Iterator[Part]:
    if isinstance(part, Attachment):
        part.source = part.source._replace(title=markup.escape(part.source.title))
        yield part
    elif part["type"] == "text":
        yield text_block(markup.escape(part["text"]))
    elif isinstance(part["content"], str):
        yield text_block(markup.result_text(names[part["tool_use_id"]], part["content"]))
    else:
        yield text_block(markup.result_open(names[part["tool_use_id"]]))
        for inner in part["content"]:
            yield from _user_parts(inner, names)
        yield text_block(markup.RESULT_CLOSE)


class PromptReply(Reply):
    """A reply whose text goes through the parser, and comes out as ordinary blocks."""

    def __init__(
        self,
        listener: Listener,
        first_index: int,
        names: Mapping[str, str],
        allowed: Collection[str] | None,
    ) -> None:
        super().__init__(listener, first_index, names, allowed)
        self._parser = ReplyParser(names if allowed is None else allowed)
        self._raw_text = Block("text", -1)
        self._current: Block | None = None

    def open(self, kind: BlockKind) -> Block:
        return self._raw_text if kind == "text" else super().open(kind)

    def append(self, block: Block, text: str) -> None:
        if block is self._raw_text:
            self._apply(self._parser.feed(text))
        else:
            super().append(block, text)

    def settle(self) -> None:
        if self.stop_reason or self.calls:  # else it broke, and showing more could bar a retry
            self._apply(self._parser.finish())
        if self.stop_reason == "end_turn" and self.calls:
            self.stop_reason = "tool_use"
        self._reject_drafts()
        super().settle()

    def _reject_drafts(self) -> None:
        """Where the backend's template opens the reasoning, only its end shows what it was."""
        in_reasoning = False
        for block in reversed(self.blocks):
            in_reasoning = in_reasoning or (block.kind == "text" and "</think>" in block.text)
            if in_reasoning and block.kind == "tool_use":
                block.error = "The call was only drafted, in the model's reasoning."

    def _apply(self, events: list[Event]) -> None:
        for event in events:
            match event:
                case Reasoning(text):
                    super().append(self._prose("thinking"), text)
                case Answer(text):
                    super().append(self._prose("text"), text)
                case Arguments(name, text):
                    self._add_arguments(self._call(name), text)
                case Call(name):
                    self._end_call(self._call(name), None)
                case InvalidCall(name, _, error):
                    self._end_call(self._call(name), error)

    def _prose(self, kind: BlockKind) -> Block:
        if self._current is None or self._current.kind != kind:
            self._current = super().open(kind)
        return self._current

    def _call(self, name: str) -> Block:
        if self._current is None or self._current.kind != "tool_use":
            self._current = self.open_call(f"call_{uuid.uuid4().hex[:24]}", name or "unknown")
        return self._current

    def _add_arguments(self, call: Block, text: str) -> None:
        if text := text if call.parts else text.lstrip():
            super().append(call, text)

    def _end_call(self, call: Block, error: str | None) -> None:
        call.error, self._current = error, None
        if not error and not call.parts:
            super().append(call, "{}")
        self.close(call)
