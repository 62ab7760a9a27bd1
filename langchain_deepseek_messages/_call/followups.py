"""The follow-ups of a call, which go on until it has a usable reply or none is to be had."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from langchain_core.messages import BaseMessage, HumanMessage

from .._config.call_config import CallConfig
from .._http.steps import Flow
from .._request.history import Conversation
from .._request.tool_choice import ToolChoice
from .._request.tools import is_server_tool
from .._response.message import CallResult
from .._response.reply import TURN_ENDED, Listener, ModelReply
from .._wire.web import DEEPSEEK_WEB_TOOLS
from . import forcing
from .drafts import Ask
from .exchange import Exchange
from .modes import tool_mode


def first_ask(conversation: Conversation, choice: ToolChoice, config: CallConfig) -> Ask:
    """Name the tool at once where there is nothing to choose and nothing to think about."""
    # Naming the only client tool would leave a server tool no turn in which to search.
    has_server_tools = any(map(is_server_tool, conversation.tools))
    has_one_tool = choice.mode == "forced" or (len(choice.allowed) == 1 and not has_server_tools)
    must_think = config.insists_on_thinking or (config.extended and config.thinking)
    if choice.must_call and has_one_tool and not must_think:
        return Ask(conversation, replace(choice, mode="forced"), thinking=False)
    return Ask(conversation, choice, config.thinking)


class FollowUps:
    """Asks until the reply will do. Each follow-up extends the last request, so the cache hits.

    Args:
        config: The call's settings.
        exchange: Sends the requests.
        extend: Returns the call's history with further messages after it.
        result: Collects the replies that the caller gets.
        listener: Is told how those replies grow.
    """

    def __init__(
        self,
        config: CallConfig,
        exchange: Exchange,
        extend: Callable[[Sequence[BaseMessage]], Conversation],
        result: CallResult,
        listener: Listener,
    ) -> None:
        self._config = config
        self._exchange = exchange
        self._extend = extend
        self._result = result
        self._listener = listener
        self._added: list[BaseMessage] = []

    def run(self, ask: Ask) -> Flow[None]:
        reply = yield from self._show(ask)
        if ask.choice.must_call:
            yield from self._force_call(ask, reply)
            forcing.check_called(self._result)

    def _force_call(self, ask: Ask, reply: ModelReply) -> Flow[None]:
        """Keep thinking and the cache for as long as they can be kept, but get the call."""
        was_forced = ask.choice.mode == "forced" and not ask.thinking
        if was_forced and tool_mode(self._config).can_force:
            return
        for step in (self._show, self._last_resort):
            if forcing.has_call(reply) or reply.stop_reason not in TURN_ENDED:
                return
            ask = self._answered(ask, reply, [HumanMessage(forcing.reminder(ask.choice))])
            reply = yield from step(ask)

    def _last_resort(self, ask: Ask) -> Flow[ModelReply]:
        """Name the tool with thinking off, which extended mode allows only once it is left."""
        if self._config.has_high_safety:  # never given up, so all that is left is to ask again
            return (yield from self._show(ask))
        tools = [
            tool for tool in ask.conversation.tools if tool.get("type") not in DEEPSEEK_WEB_TOOLS
        ]
        ask = Ask(replace(ask.conversation, tools=tools), ask.choice, thinking=False, title=False)
        name = yield from self._pick_tool(ask)
        if name is None:
            return self._result.replies[-1]
        return (yield from self._show(replace(ask, choice=ToolChoice("forced", (name,)))))

    def _pick_tool(self, ask: Ask) -> Flow[str | None]:
        if len(ask.choice.allowed) == 1:
            return ask.choice.allowed[0]
        picker = forcing.picker_tool(ask.conversation.tools, ask.choice)
        conversation = replace(ask.conversation, tools=[*ask.conversation.tools, picker])
        choice = ToolChoice("forced", (picker["name"],))
        reply = yield from self._in_private(replace(ask, conversation=conversation, choice=choice))
        return forcing.picked_name(reply, ask.choice)

    def _answered(self, ask: Ask, reply: ModelReply, answer: Sequence[BaseMessage]) -> Ask:
        """Add the reply and our answer to the history, for this call's requests only."""
        said = CallResult(self._result.model, as_blocks=True)
        said.replies.append(reply)
        self._added += [said.to_message(), *answer]
        conversation = replace(self._extend(self._added), tools=ask.conversation.tools)
        return replace(ask, conversation=conversation)

    def _show(self, ask: Ask) -> Flow[ModelReply]:
        return self._exchange.send(ask, self._result, self._listener)

    def _in_private(self, ask: Ask) -> Flow[ModelReply]:
        unseen = CallResult(self._result.model, as_blocks=True)
        reply = yield from self._exchange.send(ask, unseen, Listener())
        self._result.private_replies.append(reply)
        return reply
