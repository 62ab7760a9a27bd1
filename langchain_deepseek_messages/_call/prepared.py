"""One call to the model: its frozen settings, its checked input, and its result."""

import json
from collections.abc import Sequence
from functools import partial

from langchain_core.messages import AIMessage, BaseMessage

from .._config.call_config import CallConfig
from .._flow.steps import Flow
from .._request.fingerprint import FINGERPRINT_KEY, read_fingerprint
from .._request.history import Conversation, read_history
from .._request.media import Attachment
from .._request.tool_choice import read_tool_choice
from .._request.tools import client_tool_names, is_server_tool, normalize_tools
from .._request.warnings import Warnings
from .._response.chunks import ChunkWriter
from .._response.gaps import warn_of_gaps
from .._response.message import CallResult
from .._response.reply import Listener
from .._structured.answer_check import AnswerCheck
from .._structured.target import Target
from .._uploads.plan import preview_blocks
from .._wire.json import Json
from ..errors import ContentRefusedError, DeepSeekError, InvalidRequestError, SettingsWarning
from . import service
from .answers import check_answer, write_answer_as_text
from .billing import Bill
from .connection import connect
from .drafts import draft_body, serialize
from .exchange import Exchange
from .fitting import ContextFit
from .followups import FollowUps, choice_with_answer, first_ask
from .message_ids import unless_repeated
from .moderation import name_suspects
from .modes import tool_mode


class PreparedCall:
    """A call that is ready to run. Building one checks all that can be checked without I/O."""

    _exchange: Exchange

    def __init__(
        self,
        config: CallConfig,
        messages: Sequence[BaseMessage],
        check: AnswerCheck | None = None,
        *,
        as_blocks: bool,
    ) -> None:
        config.arguments.warn_of_ignored()
        self.config = config
        self._messages = list(messages)
        self._bound_tools, choice = normalize_tools(config.tools), config.tool_choice
        if config.response_format:
            check = AnswerCheck(Target(config.response_format))
            self._bound_tools = normalize_tools([*self._bound_tools, check.target.tool])
            choice = choice_with_answer(choice, check.target.name)
        self._warnings = Warnings(messages, strict=config.settings.history_policy == "strict")
        conversation = read_history(messages, self._bound_tools, config, self._warnings)
        if not conversation.turns:
            raise InvalidRequestError("messages needs a user or assistant message with content.")
        names = client_tool_names(conversation.tools)
        self._check_extended_mode(has_client_tools=bool(names))
        self._ask = first_ask(conversation, read_tool_choice(choice, names), check, config)
        self._fit = ContextFit(config, conversation, self._warnings)
        has_server_tools = any(map(is_server_tool, conversation.tools))
        as_blocks = as_blocks or has_server_tools
        self._result = CallResult(
            config.model.name,
            as_blocks=as_blocks,
            summary=self._summary,
            choose_id=partial(unless_repeated, config=config, history=self._messages),
        )
        self._bill = Bill(config)

    def stream(self) -> Flow[None]:
        """Yield the reply's chunks as they come."""
        writer = ChunkWriter(self._result)
        if self.config.response_format:  # its text is known only once the answer is valid
            yield from self._run(Listener())
            for reply in self._result.replies:
                writer.replay(reply)
        else:
            yield from self._run(writer)
        writer.finish()
        yield from writer.take()

    def generate(self) -> Flow[AIMessage]:
        """Return the reply whole, with no chunk built on the way."""
        yield from self._run(Listener())
        return self._result.to_message()

    def preview(self) -> Json:
        """Return the first request's body, with a stand-in for the id of each upload."""
        blocks = preview_blocks(self._ask.conversation.attachments, self.config, self._warnings)
        return self._plain_body(blocks)

    def count_tokens(self) -> Flow[int]:
        blocks, api = yield from (yield from self._connect()).resolve(self._ask)
        return (yield from service.count_tokens(api, self._plain_body(blocks)))

    def _plain_body(self, blocks: dict[Attachment, Json]) -> Json:
        content, _ = serialize(
            draft_body(self._ask, self.config, self._fit), blocks, self._warnings
        )
        self._warnings.flush()
        return dict(json.loads(content))

    def _check_extended_mode(self, *, has_client_tools: bool) -> None:
        config = self.config
        if (config.has_title or config.has_web_tools) and not config.model.web_tools:
            lacking = "titles" if config.has_title else "DeepSeek web tools"
            raise InvalidRequestError(
                f"{config.model.name} has no {lacking}. Leave that out, or use deepseek-flash."
            )
        if has_client_tools:
            config.note_client_tools()
        if config.overrules_thinking:
            self._warnings.note(
                SettingsWarning,
                "Thinking is turned on: DeepSeek needs it for your own tools beside a web tool, a "
                'title or safety_check="high".',
            )

    def _connect(self) -> Flow[Exchange]:
        api = yield from connect(self.config)
        previous_turns = _turns_of_last_request(self._messages)
        return Exchange(self.config, api, self._warnings, self._fit, self._bill, previous_turns)

    def _run(self, listener: Listener) -> Flow[None]:
        self._bill.check_limits()  # before any upload
        self._exchange = yield from self._connect()
        follow_ups = FollowUps(self.config, self._exchange, self._extended, self._result, listener)
        try:
            yield from follow_ups.run(self._ask)
        except DeepSeekError as error:
            self._describe_failure(error)
            raise
        if self._fit.shed_turns:
            self._result.reasoning_window = len(self._ask.conversation.turns) - self._fit.shed_turns
        if self._ask.check:
            finish = write_answer_as_text if self.config.response_format else check_answer
            finish(self._result, self._ask.check)
        warn_of_gaps(
            self._result.replies,
            tools_are_native=tool_mode(self.config).is_native,
            may_hide_calls=not self.config.is_official and bool(self._ask.choice.allowed),
        )

    def _summary(self) -> Json:
        fingerprint = self._exchange.fingerprint
        return self._bill.metadata() | ({FINGERPRINT_KEY: fingerprint} if fingerprint else {})

    def _extended(self, added: Sequence[BaseMessage]) -> Conversation:
        return read_history([*self._messages, *added], self._bound_tools, self.config, Warnings())

    def _describe_failure(self, error: DeepSeekError) -> None:
        if error.raw_message is not None:
            return
        if self._result.parts:
            error.raw_message = self._result.to_message()
        elif isinstance(error, ContentRefusedError):
            name_suspects(error, self._messages)


def _turns_of_last_request(messages: Sequence[BaseMessage]) -> int:
    reply = next(
        (message for message in reversed(messages) if message.type in ("ai", "AIMessageChunk")),
        None,
    )
    fingerprint = read_fingerprint(reply.response_metadata) if reply else None
    return fingerprint["turns"] if fingerprint else 0
