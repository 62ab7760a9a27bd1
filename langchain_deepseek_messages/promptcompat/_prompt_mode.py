"""`tool_mode="prompt"`: the same markup and parser, carried in ordinary Messages turns."""

import uuid
from collections.abc import Iterator, Mapping

from .._request.body import with_system
from .._request.history import Conversation
from .._request.media import Attachment
from .._request.tool_choice import ToolChoice
from .._request.tools import is_server_tool, wire_name
from .._request.turns import UserBlock, UserContent, WireTurn
from .._response.parts import Fault, Part, Rejection, TextPart, ThinkingPart, ToolCallPart
from .._response.reply import CallRules, Listener, ModelReply
from .._wire.blocks import text_block
from .._wire.json import Json
from ..errors import InvalidRequestError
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


def _flatten(turns: list[WireTurn]) -> Iterator[WireTurn]:
    names: dict[str, str] = {}
    for turn in turns:
        if turn["role"] == "assistant":
            blocks = turn["content"]
            names = {block["id"]: block["name"] for block in blocks if block["type"] == "tool_use"}
            text = markup.assistant_text(blocks) or "(no text)"
            yield {"role": "assistant", "content": [text_block(text)]}
        elif turn["role"] == "latest_reminder":
            yield turn
        else:
            parts = [_user_parts(block, names) for block in turn["content"]]
            yield {"role": "user", "content": [flat for part in parts for flat in part]}


def _user_parts(part: UserBlock, names: Mapping[str, str]) -> Iterator[UserContent]:
    if isinstance(part, Attachment):
        part.source = part.source._replace(title=markup.escape(part.source.title))
        part.placeholder = part.placeholder and markup.escape(part.placeholder)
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


class PromptReply(ModelReply):
    """A reply whose text goes through the parser, and comes out as ordinary blocks."""

    def __init__(self, listener: Listener, rules: CallRules) -> None:
        super().__init__(listener, rules)
        self._parser = ReplyParser(self.tool_names)
        self._raw_text = TextPart(-1)
        self._current: Part | None = None

    def open_text(self) -> TextPart:
        return self._raw_text

    def append(self, part: Part, text: str) -> None:
        if part is self._raw_text:
            self._apply(self._parser.feed(text))
        else:
            super().append(part, text)

    def settle(self) -> None:
        if self.stop_reason or self.calls:  # after a break, showing more could prevent a retry
            self._apply(self._parser.finish())
        if self.stop_reason == "end_turn" and self.calls:
            self.stop_reason = "tool_use"
        self._reject_drafts()
        super().settle()

    def _reject_drafts(self) -> None:
        """Reject calls that come before a `</think>`, since they were part of the reasoning."""
        in_reasoning = False
        for part in reversed(self.parts):
            if isinstance(part, TextPart) and "</think>" in part.text:
                in_reasoning = True
            elif isinstance(part, ToolCallPart) and in_reasoning:
                part.rejection = Rejection(Fault.DRAFTED)

    def _apply(self, events: list[Event]) -> None:
        for event in events:
            match event:
                case Reasoning(text):
                    if not isinstance(self._current, ThinkingPart):
                        self._current = self.open_thinking()
                    super().append(self._current, text)
                case Answer(text):
                    if not isinstance(self._current, TextPart):
                        self._current = super().open_text()
                    super().append(self._current, text)
                case Arguments(name, text):
                    self._add_arguments(self._call(name), text)
                case Call(name):
                    self._end_call(self._call(name), None)
                case InvalidCall(name, _, error):
                    self._end_call(self._call(name), error)

    def _call(self, name: str) -> ToolCallPart:
        if not isinstance(self._current, ToolCallPart):
            self._current = self.open_call(f"call_{uuid.uuid4().hex[:24]}", name or "unknown")
        return self._current

    def _add_arguments(self, call: ToolCallPart, text: str) -> None:
        text = text if call.pieces else text.lstrip()
        if text:
            super().append(call, text)

    def _end_call(self, call: ToolCallPart, error: str | None) -> None:
        call.rejection = Rejection(Fault(error)) if error else None
        self._current = None
        if not error and not call.pieces:
            super().append(call, "{}")
        self.close(call)
