"""The follow-ups of a call, which go on until it has a usable reply or none is to be had."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from langchain_core.messages import BaseMessage

from .._config.call_config import CallConfig
from .._flow.steps import Flow
from .._request.history import Conversation
from .._request.tool_choice import ToolChoice, read_tool_choice
from .._request.tools import client_tool_names, is_server_tool, normalize_tools
from .._response.message import CallResult
from .._response.parts import ToolCallPart
from .._response.reply import TURN_ENDED, Listener, ModelReply
from .._structured.answer_check import AnswerCheck
from .._support.log import logger
from .._wire.json import Json
from .._wire.web import DEEPSEEK_WEB_TOOLS
from ..errors import DeepSeekError, InvalidRequestError
from . import forcing
from .drafts import Ask
from .exchange import Exchange
from .modes import tool_mode
from .slips import Slip, find_slip, miswritten_calls

_FREE_CHOICES = (None, False, "auto")


def first_ask(
    conversation: Conversation, choice: ToolChoice, check: AnswerCheck | None, config: CallConfig
) -> Ask:
    """Name the tool at once where there is nothing to choose and nothing to think about."""
    if _is_named_at_once(conversation.tools, choice, config):
        return Ask(conversation, replace(choice, mode="forced"), thinking=False, check=check)
    return Ask(conversation, choice, config.thinking, check)


def choice_with_answer(given: object, answer_tool: str) -> object:
    """Return the tool choice under `response_format`, where every reply must make a call."""
    if given == "none":
        return answer_tool
    return "any" if given in _FREE_CHOICES else given


def thinks_at_first(config: CallConfig) -> bool:
    """Say whether the first request has thinking on, for a trace, which starts before the call."""
    given = config.tool_choice
    if not config.thinking or (given in _FREE_CHOICES and not config.response_format):
        return config.thinking
    if isinstance(config.tools, Iterator):  # reading it here would leave the call no tools
        return True
    try:
        tools = normalize_tools(config.tools)
        names = client_tool_names(tools)
        if config.response_format:  # one more tool, whose name makes no difference here
            names = (*names, "answer")
            given = choice_with_answer(given, "answer")
        return not _is_named_at_once(tools, read_tool_choice(given, names), config)
    except InvalidRequestError:
        return True  # the call will raise it, inside its trace


def _is_named_at_once(tools: Sequence[Json], choice: ToolChoice, config: CallConfig) -> bool:
    # Naming the only client tool would leave a server tool no turn in which to search.
    has_server_tools = any(map(is_server_tool, tools))
    has_one_tool = choice.mode == "forced" or (len(choice.allowed) == 1 and not has_server_tools)
    must_think = config.insists_on_thinking or (config.extended and config.thinking)
    return choice.must_call and has_one_tool and not must_think


class FollowUps:
    """Asks until the reply will do. Each follow-up extends the last request, so the cache hits.

    Args:
        config: The call's settings.
        exchange: Sends the requests.
        extend: Returns the call's history with further messages after it.
        result: Collects the replies that the caller gets.
        listener: Is told how those replies grow.
    """

    _shown: Ask  # the last request whose reply the caller sees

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
        was_forced = ask.choice.mode == "forced" and not ask.thinking
        cannot_be_pressed = was_forced and tool_mode(self._config).is_native
        needs_forcing = ask.choice.must_call and not cannot_be_pressed
        if needs_forcing:
            reply = yield from self._force_call(reply)
        if forcing.has_call(reply) or not needs_forcing:  # or it has been asked often enough
            yield from self._correct(reply)
        self._result.replies[-1].release_text()
        yield from self._listener.take()
        if ask.choice.must_call:
            forcing.check_called(self._result)

    def _force_call(self, reply: ModelReply) -> Flow[ModelReply]:
        """Keep thinking and the cache for as long as they can be kept, but get the call."""
        miswritten: list[ToolCallPart] = []
        for step in (self._show, self._last_resort):
            if forcing.has_call(reply) or reply.stop_reason not in TURN_ENDED:
                break
            slip = Slip("no call", miswritten_calls(reply), forcing.reminder(self._shown.choice))
            miswritten += slip.calls
            logger.info("Follow-up: a tool call is required, and the reply has no valid one")
            reply = yield from step(self._answered(reply, slip))
        if forcing.has_call(reply):
            self._abandon(miswritten)
        return reply

    def _correct(self, shown: ModelReply) -> Flow[None]:
        """Send an unusable reply back, unseen. Unless that works, the caller's reply stays."""
        first_slip = slip = yield from self._find_slip(shown)
        reply = shown
        for _ in range(self._config.settings.max_corrections):
            if first_slip is None or slip is None:
                return
            logger.info("Correction: the reply has %s", slip.name)
            try:
                reply = yield from self._in_private(self._answered(reply, slip))
            except DeepSeekError as error:
                logger.info("The correction failed with %s, so the reply stays", error.code)
                return
            slip = yield from self._find_slip(reply)
            if slip is None and self._will_do(reply):
                self._abandon(first_slip.calls)
                self._adopt(reply, shown)

    def _find_slip(self, reply: ModelReply) -> Flow[Slip | None]:
        return find_slip(reply, self._shown.check, has_tools=bool(self._shown.choice.allowed))

    def _will_do(self, reply: ModelReply) -> bool:
        needs_call = self._shown.choice.must_call or bool(reply.calls)
        return reply.has_ended_turn and (forcing.has_call(reply) or not needs_call)

    def _abandon(self, calls: Iterable[ToolCallPart]) -> None:
        for call in calls:
            call.is_abandoned = True
            if call.error is None:
                call.error = "A corrected call has taken its place."
                self._listener.rejected(call)

    def _adopt(self, correction: ModelReply, shown: ModelReply) -> None:
        """Show a correction, but for any call that repeats one which will run already."""
        accepted = [(call.name, call.arguments) for call in shown.calls if call.error is None]
        repeats = [call for call in correction.calls if (call.name, call.arguments) in accepted]
        correction.parts = [part for part in correction.parts if part not in repeats]
        self._result.adopt(correction)
        self._listener.replay(correction)

    def _last_resort(self, ask: Ask) -> Flow[ModelReply]:
        """Name the tool with thinking off, which extended mode allows only once it is left."""
        if self._config.has_high_safety:  # never given up, so all that is left is to ask again
            return (yield from self._show(ask))
        tools = [
            tool for tool in ask.conversation.tools if tool.get("type") not in DEEPSEEK_WEB_TOOLS
        ]
        ask = replace(
            ask, conversation=replace(ask.conversation, tools=tools), thinking=False, title=False
        )
        name = yield from self._pick_tool(ask)
        if name is None:
            return self._result.replies[-1]
        return (yield from self._show(replace(ask, choice=ToolChoice("forced", (name,)))))

    def _pick_tool(self, ask: Ask) -> Flow[str | None]:
        if len(ask.choice.allowed) == 1:
            return ask.choice.allowed[0]
        logger.info("Follow-up: asking which tool to force")
        picker = forcing.picker_tool(ask.conversation.tools, ask.choice)
        conversation = replace(ask.conversation, tools=[*ask.conversation.tools, picker])
        choice = ToolChoice("forced", (picker["name"],))
        reply = yield from self._in_private(replace(ask, conversation=conversation, choice=choice))
        return forcing.picked_name(reply, ask.choice)

    def _answered(self, reply: ModelReply, slip: Slip) -> Ask:
        """Add the reply and what is wrong with it to the history, for this call's requests only."""
        ask = self._shown
        said = CallResult(self._result.model, as_blocks=True)
        said.replies.append(reply)
        self._added += [said.to_message(), *slip.feedback(reply)]
        conversation = replace(self._extend(self._added), tools=ask.conversation.tools)
        return replace(ask, conversation=conversation)

    def _show(self, ask: Ask) -> Flow[ModelReply]:
        self._shown = ask
        return self._exchange.send(ask, self._result, self._listener)

    def _in_private(self, ask: Ask) -> Flow[ModelReply]:
        unseen = CallResult(self._result.model, as_blocks=True)
        reply = yield from self._exchange.send(ask, unseen, Listener())
        self._result.private_replies.append(reply)
        return reply
