"""Starts a call: checks its input, builds its first request, and hands that to the loop."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from langchain_core.messages import AIMessage, BaseMessage

from .._api import Account
from .._config.call_config import FREE_CHOICES, CallConfig
from .._flow import drivers
from .._flow.steps import Flow
from .._request.history import Conversation, read_history
from .._request.pending_warnings import Warnings
from .._request.tool_choice import ToolChoice, read_tool_choice
from .._request.tools import client_tool_names, is_server_tool, normalize_tools
from .._request.turns import Blocks
from .._response.chunks import ChunkWriter
from .._response.message import CallResult
from .._response.reply import UNWATCHED
from .._structured.answer_check import AnswerCheck
from .._structured.target import Target
from .._support.reporting import logger
from .._uploads.plan import preview_blocks
from .._uploads.resolver import cited_file_ids
from .._wire.json import Json
from ..errors import InvalidRequestError, SettingsWarning
from . import loop, service
from .billing import Bill
from .call import CallContext
from .claims import resolve_without_sending
from .remedies import thinking
from .request import RequestPlan, body_fields, serialize
from .service import connect, find_user_id

_RECENT_MESSAGES = 50  # such a host's last reply has the id too, so the search can be short


class PreparedCall:
    """A call that is ready to run. Building one checks all that can be checked without I/O."""

    def __init__(
        self,
        config: CallConfig,
        messages: Sequence[BaseMessage],
        check: AnswerCheck | None = None,
        *,
        as_blocks: bool,
    ) -> None:
        config.arguments.warn_of_ignored()
        tools, choice = normalize_tools(config.tools), config.tool_choice
        if config.response_format:
            check = AnswerCheck(Target(config.response_format))
            tools = normalize_tools([*tools, check.target.tool])
            choice = _choice_with_answer(choice, check.target.name)
        self._messages = list(messages)
        self._tools = tools
        self._check = check
        self._warnings = Warnings(messages, strict=config.settings.history_policy == "strict")
        conversation = read_history(messages, tools, config, self._warnings)
        if not conversation.turns:
            raise InvalidRequestError("messages needs a user or assistant message with content.")
        names = client_tool_names(conversation.tools)
        self.config = config = config.with_client_tools() if names else config
        _check_extended_mode(config, self._warnings)
        self._request = _first_request(conversation, read_tool_choice(choice, names), config)
        self._as_blocks = as_blocks or any(map(is_server_tool, conversation.tools))
        self._bill = Bill(config)

    def stream(self, *, is_live: bool) -> Flow[None]:
        """Yield the reply's chunks. Unless it `is_live`, they may all come at the end."""
        call = yield from self._connect()
        first = yield from self._begin(call)
        writer = ChunkWriter(call.result)
        if self.config.response_format:  # its text is known only once the answer is valid
            yield from loop.run(call, first)
            for reply in call.result.replies:
                writer.replay(reply)
        else:
            yield from loop.run(replace(call, listener=writer, is_live=is_live), first)
        writer.finish()
        yield from writer.take()

    def generate(self) -> Flow[AIMessage]:
        """Return the reply whole, with no chunk built on the way."""
        call = yield from self._connect()
        yield from loop.run(call, (yield from self._begin(call)))
        return call.result.to_message()

    def preview(self) -> Json:
        """Return the first request's body, with a stand-in for the id of each upload."""
        blocks = preview_blocks(self._request.conversation.attachments, self.config, self._warnings)
        return self._plain_body(blocks, drivers.run(find_user_id(self.config)))

    def count_tokens(self) -> Flow[int]:
        call = yield from self._connect()
        blocks = yield from resolve_without_sending(call, self._request)
        api = call.api.with_files() if cited_file_ids(blocks) else call.api
        return (yield from service.count_tokens(api, self._plain_body(blocks, call.user_id)))

    def _plain_body(self, blocks: Blocks, user_id: str | None) -> Json:
        fields = body_fields(self._request, self.config, self._warnings, user_id)
        body = serialize(fields, blocks, self._warnings)
        self._warnings.flush()
        return dict(json.loads(body.content))

    def _connect(self) -> Flow[CallContext]:
        config, messages = self.config, self._messages
        api = yield from connect(config)
        user_id = yield from find_user_id(config)
        choose_id = partial(_unless_repeated, config, api.account, messages)
        return CallContext(
            config=config,
            messages=messages,
            tools=self._tools,
            check=self._check,
            warnings=self._warnings,
            api=api,
            user_id=user_id,
            bill=self._bill,
            result=CallResult(config.model.name, as_blocks=self._as_blocks, choose_id=choose_id),
            listener=UNWATCHED,
        )

    def _begin(self, call: CallContext) -> Flow[RequestPlan]:
        """Check the budgets, and return the first request."""
        will_upload = bool(self._request.conversation.attachments)
        yield from self._bill.open_budgets(will_upload=will_upload)
        if thinking.is_needed(call):
            return replace(self._request, thinking_placeholder=True)
        return self._request


def _check_extended_mode(config: CallConfig, warnings: Warnings) -> None:
    if (config.has_title or config.has_web_tools) and not config.model.web_tools:
        lacking = "titles" if config.has_title else "DeepSeek web tools"
        raise InvalidRequestError(
            f"{config.model.name} has no {lacking}. Leave that out, or use deepseek-flash."
        )
    if config.overrules_thinking and config.wants_thinking is False:
        warnings.note(
            SettingsWarning,
            "Thinking is turned on: DeepSeek needs it for your own tools beside a web tool, a "
            'title or safety_check="high".',
        )


def _first_request(
    conversation: Conversation, choice: ToolChoice, config: CallConfig
) -> RequestPlan:
    """Build the first request. If only one tool can be called, force it with thinking off."""
    thinking = config.thinking
    if _is_named_at_once(conversation.tools, choice, config):
        choice, thinking = replace(choice, mode="forced"), False
    dropped = 0 if config.settings.history_policy == "strict" else conversation.shed_turns
    return RequestPlan(conversation, choice, thinking, config.max_tokens, dropped)


def _choice_with_answer(given: object, answer_tool: str) -> object:
    """Return the tool choice under `response_format`, where every reply must make a call."""
    if given == "none":
        return answer_tool
    return "any" if given in FREE_CHOICES else given


def thinks_at_first(config: CallConfig) -> bool:
    """Return True if the first request will have thinking on. A trace needs this in advance."""
    given = config.tool_choice
    if not config.thinking or (given in FREE_CHOICES and not config.response_format):
        return config.thinking
    if isinstance(config.tools, Iterator):  # reading it here would leave the call no tools
        return True
    try:
        tools = normalize_tools(config.tools)
        names = client_tool_names(tools)
        if config.response_format:  # one more tool, whose name makes no difference here
            names = (*names, "answer")
            given = _choice_with_answer(given, "answer")
        return not _is_named_at_once(tools, read_tool_choice(given, names), config)
    except InvalidRequestError:
        return True  # the call will raise it, inside its trace


def _is_named_at_once(tools: Sequence[Json], choice: ToolChoice, config: CallConfig) -> bool:
    # Naming the only client tool would leave a server tool no turn in which to search.
    has_server_tools = any(map(is_server_tool, tools))
    has_one_tool = choice.mode == "forced" or (len(choice.allowed) == 1 and not has_server_tools)
    must_think = config.insists_on_thinking or (config.extended and config.thinking)
    return choice.must_call and has_one_tool and not must_think


def _unless_repeated(
    config: CallConfig, account: Account, history: Sequence[BaseMessage], reply_id: str
) -> str | None:
    """Return the host's id for a message, or None to have LangChain make one.

    Some hosts give every reply the same id, and LangGraph would take each for an edit of the last.
    """
    recent = history[-_RECENT_MESSAGES:]
    is_repeated = any(reply_id in (m.id, m.response_metadata.get("id")) for m in recent)
    if not config.is_official:  # a graph's node need not pass its earlier replies on
        is_repeated = is_repeated or bool(account.message_ids.get(reply_id))
        account.message_ids.put(reply_id, True)
    if is_repeated and reply_id:
        logger.info("Tolerated in the stream: a repeated message id")
    return None if is_repeated else reply_id or None
