"""The prepared call: one frozen snapshot, and every request that is made from it."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from pydantic import SecretStr

from .._config.call_config import CallConfig
from .._config.settings import Settings
from .._http.endpoint import API_KEY_VARIABLE, Endpoint
from .._http.json_api import JsonApi
from .._http.steps import Flow, Invoke
from .._request.body import build_body
from .._request.history import Conversation, read_history
from .._request.report import Report
from .._request.tool_choice import ToolChoice, read_tool_choice
from .._request.tools import client_tool_names, is_server_tool, normalize_tools, wire_name
from .._response.chunks import ChunkWriter
from .._response.message import CallResult
from .._response.reply import TURN_ENDED, Listener, ModelReply
from ..attachments._files import FilesApi
from ..errors import InvalidRequestError, MissingCredentialError
from . import forcing
from .exchange import Exchange
from .modes import tool_mode


def connect(config: CallConfig) -> Flow[Endpoint]:
    """Resolve the credential, once."""
    key: object = config.settings.api_key
    if key is None:
        key = os.environ.get(API_KEY_VARIABLE)
    elif callable(key):
        try:
            key = yield from Invoke(key)
        except Exception as cause:
            problem = f"The api_key function raised {type(cause).__name__}."
            raise MissingCredentialError(problem) from cause
    if isinstance(key, SecretStr):
        key = key.get_secret_value()
    return Endpoint.create(config.root, key, config.settings.default_headers or {})


def connect_files(settings: Settings) -> Flow[FilesApi]:
    endpoint = yield from connect(CallConfig(settings))
    return FilesApi(JsonApi(endpoint, settings.timeout, settings.max_retries))


class PreparedCall:
    """Building one checks everything that can be checked without I/O."""

    _endpoint: Endpoint

    def __init__(
        self,
        config: CallConfig,
        messages: Sequence[BaseMessage],
        *,
        as_blocks: bool,
    ) -> None:
        config.arguments.warn_of_ignored()
        self.config = config
        self._mode = tool_mode(config)
        self._bound_tools = normalize_tools(config.tools)
        self._messages = list(messages)
        self._report = Report(messages, strict=self.config.settings.history_policy == "strict")
        self._conversation = read_history(messages, self._bound_tools, self.config, self._report)
        if not self._conversation.turns:
            raise InvalidRequestError("messages needs a user or assistant message with content.")
        tools = self._conversation.tools
        self._choice = read_tool_choice(config.tool_choice, client_tool_names(tools))
        self._has_server_tools = any(map(is_server_tool, tools))
        self._result = CallResult(
            self.config.model.name, as_blocks=as_blocks or self._has_server_tools
        )
        self._listener = Listener()

    def stream(self) -> Flow[None]:
        """Yield the reply's chunks as they come."""
        self._listener = writer = ChunkWriter(self._result)
        yield from self._run()
        writer.finish()
        yield from writer.take()

    def generate(self) -> Flow[AIMessage]:
        """Return the reply whole, with no chunk built on the way."""
        yield from self._run()
        return self._result.to_message()

    def _run(self) -> Flow[None]:
        self._endpoint = yield from connect(self.config)
        if self._choice.must_call:
            yield from self._force_call()
        else:
            yield from self._ask(self._choice, thinking=self.config.thinking)
        self._result.warn_of_gaps()

    def _force_call(self) -> Flow[None]:
        """Keep thinking and the cache for as long as they can be kept, but get the call."""
        choice, thinking = self._choice, self.config.thinking
        # Naming the tool at once would leave a server tool no turn in which to search.
        nothing_to_choose = choice.mode == "forced" or (
            len(choice.allowed) == 1 and not self._has_server_tools
        )
        if nothing_to_choose and not self.config.insists_on_thinking:
            choice, thinking = replace(choice, mode="forced"), False
            if self._mode.can_force:
                yield from self._ask(choice, thinking=False)
                return forcing.check_called(self._result)
        for _ in ("request", "follow-up"):
            reply = yield from self._ask(choice, thinking=thinking)
            if forcing.has_call(reply) or reply.stop_reason not in TURN_ENDED:
                return forcing.check_called(self._result)
            self._remind(reply)
        if name := (yield from self._pick_tool()):
            yield from self._ask(ToolChoice("forced", (name,)), thinking=False)
        return forcing.check_called(self._result)

    def _remind(self, reply: ModelReply) -> None:
        """Add the reply and an instruction to the history, for this call's requests only."""
        said = CallResult(self._result.model, as_blocks=True)
        said.replies.append(reply)
        self._messages += [said.to_message(), HumanMessage(forcing.reminder(self._choice))]
        self._conversation = read_history(self._messages, self._bound_tools, self.config, Report())

    def _pick_tool(self) -> Flow[str | None]:
        if len(self._choice.allowed) == 1:
            return self._choice.allowed[0]
        tools = self._conversation.tools
        picker = forcing.picker_tool(tools, self._choice)
        conversation = replace(self._conversation, tools=[*tools, picker])
        choice = ToolChoice("forced", (picker["name"],))
        reply = yield from self._send(conversation, choice, Listener(), thinking=False)
        self._result.private_replies.append(reply)
        return forcing.picked_name(reply, self._choice)

    def _ask(self, choice: ToolChoice, *, thinking: bool) -> Flow[ModelReply]:
        reply = yield from self._send(self._conversation, choice, self._listener, thinking=thinking)
        self._result.replies.append(reply)
        return reply

    def _send(
        self, conversation: Conversation, choice: ToolChoice, listener: Listener, *, thinking: bool
    ) -> Flow[ModelReply]:
        fields = self._mode.model_input(conversation, choice, thinking=thinking)
        body = build_body(fields, self.config, thinking=thinking)
        names = {wire_name(name): name for name in client_tool_names(conversation.tools)}
        # With a free choice, a call to an unknown tool is for the agent to answer.
        is_free = choice.mode == "auto" and len(choice.allowed) == len(names)
        allowed = None if is_free else set(map(wire_name, choice.allowed))
        new_reply = partial(
            self._mode.reply_class, listener, len(self._result.parts), names, allowed
        )
        exchange = Exchange(self.config, self._endpoint, listener, new_reply)
        return exchange.send(body, conversation.attachments, self._report)
