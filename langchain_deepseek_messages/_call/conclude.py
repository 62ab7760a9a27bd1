"""Ends a call: learns from its log, settles its message, or raises."""

from collections.abc import Iterable, Sequence

from langchain_core.messages import AIMessage, BaseMessage

from .._flow.steps import Flow
from .._request.assistant import is_refused
from .._request.fingerprint import FINGERPRINT_KEY
from .._response.events import empty_reply
from .._response.gaps import warn_of_gaps
from .._response.parts import Fault, ToolCallPart
from .._response.reply import ModelReply
from .._response.usage import usage_metadata
from .._support.reporting import logger
from ..errors import ContentRefusedError, DeepSeekError, EmptyResponseError, ToolChoiceError
from .answers import check_answer, write_answer_as_text
from .call import Answered, CallContext, Log, answers
from .problems import miswritten_calls
from .remedies import attachments, follow_ups, thinking
from .request import tool_mode


def conclude(call: CallContext, log: Log) -> Flow[None]:
    last = log[-1]
    failure = None if isinstance(last, Answered) else attachments.blame(last)
    _learn(call, log)
    _summarize(call, log)
    if failure and last.request.purpose != "correction":
        raise _described(failure, call)
    if failure:
        logger.info("The correction failed with %s, so the reply stays", failure.code)
    _settle(call, log)
    if _lacks_answer(call, log):
        raise _described(_no_answer(call, log), call) from failure
    yield from call.listener.take()
    try:
        _check_outcome(call, log)
    except ToolChoiceError as error:
        if failure is None:
            raise
        error.args = (f"{error} Its correction failed: {failure}",)
        raise error from failure
    warn_of_gaps(call.result.replies, tools_are_native=tool_mode(call.config).is_native)


def _learn(call: CallContext, log: Log) -> None:
    """Remember the changes that made the request succeed, so that later calls start with them."""
    success = next((each for each in reversed(log) if isinstance(each, Answered)), None)
    if success:
        thinking.learn(call, log[0].request, success)
        attachments.learn(call, success)
        call.warnings.flush()


def _summarize(call: CallContext, log: Log) -> None:
    """Add the call's cost and its first request's fingerprint to the message's metadata."""
    result, shown = call.result, answers(log)
    result.summary = call.bill.metadata()
    if not shown:
        return
    usage = shown[0].reply.usage
    result.summary[FINGERPRINT_KEY] = {
        **shown[0].body.fingerprint,
        "cached_tokens": usage.get("cache_read_input_tokens", 0),
        "input_tokens": usage_metadata(usage)["input_tokens"],
        "context_window": call.config.model.context_window,
        "miss_price": call.bill.price_of_a_miss(),
    }
    if dropped := log[-1].request.dropped_reasoning:
        result.reasoning_window = len(log[0].request.conversation.turns) - dropped


def _described(error: DeepSeekError, call: CallContext) -> DeepSeekError:
    if call.result.parts:
        error.raw_message = call.result.to_message()
    elif isinstance(error, ContentRefusedError):
        _name_suspects(error, call.messages)
    return error


def _settle(call: CallContext, log: Log) -> None:
    """Take back the calls that a later reply has replaced, and show a good correction."""
    *earlier, latest = answers(log)
    if latest.reply.has_valid_call:
        _abandon(call, (bad for each in earlier for bad in miswritten_calls(each.reply)))
    if reply := follow_ups.good_correction(log):
        _abandon(call, latest.problem.calls if latest.problem else ())
        _adopt(call, reply, latest.reply)
    call.result.replies[-1].release_text()


def _abandon(call: CallContext, tool_calls: Iterable[ToolCallPart]) -> None:
    for tool_call in tool_calls:
        tool_call.is_abandoned = True
        if tool_call.fault is None:
            tool_call.reject(Fault.REPLACED)
            call.listener.rejected(tool_call)


def _adopt(call: CallContext, corrected: ModelReply, shown: ModelReply) -> None:
    """Add a correction to the message, without any call that repeats an accepted one."""
    accepted = [(each.name, each.arguments) for each in shown.calls if each.fault is None]
    repeats = [each for each in corrected.calls if (each.name, each.arguments) in accepted]
    corrected.parts = [part for part in corrected.parts if part not in repeats]
    call.result.adopt(corrected)
    call.listener.replay(corrected)


def _lacks_answer(call: CallContext, log: Log) -> bool:
    """Return True if the message would say nothing, and that is no answer."""
    reply, last = call.result.replies[-1], log[-1]
    if log[0].request.tool_choice.must_call:
        return reply.is_empty  # any other reply is judged by its call
    if not reply.is_only_thinking or reply.was_stopped:
        return False
    was_silent_by_choice = isinstance(last, Answered) and last.reply.has_ended_turn
    return not (call.may_be_silent and reply.has_ended_turn and was_silent_by_choice)


def _no_answer(call: CallContext, log: Log) -> EmptyResponseError:
    last = [each for each in log if isinstance(each, Answered)][-1]
    if not last.reply.is_cut:
        return empty_reply(last.reply)
    advice = "Raise max_tokens."
    if last.request.thinking:
        advice = "Thinking counts towards it. Raise max_tokens, or ask for less thinking."
    if last.request.tool_choice.allowed and not call.config.is_official:
        advice += " Some hosts withhold a tool call that is cut."
    problem = f"The reply reached max_tokens={last.request.max_tokens} with no answer."
    return empty_reply(last.reply, f"{problem} {advice}")


def _check_outcome(call: CallContext, log: Log) -> None:
    """Raise unless the message has the call, or the answer, that was required."""
    reply = call.result.replies[-1]
    if log[0].request.tool_choice.must_call and not reply.has_valid_call:
        kind = ContentRefusedError if reply.stop_reason == "refusal" else ToolChoiceError
        raise kind(
            f"A tool call was required, but {_what_happened(reply)}",
            status_code=200,
            request_id=reply.request_id,
            raw_message=call.result.to_message(),
        )
    if call.check:
        finish = write_answer_as_text if call.config.response_format else check_answer
        finish(call.result, call.check)


def _what_happened(reply: ModelReply) -> str:
    if reply.stop_reason == "refusal":
        return "the reply was refused. Change the content that moderation refused."
    if reply.stop_reason == "max_tokens":
        return "the reply was cut off at max_tokens. Raise max_tokens."
    if reply.calls:
        return f"the model made no valid one. {reply.calls[-1].error} Try again."
    return 'the model made none. Try again. A backend that drops tools needs tool_mode="prompt".'


def since_last_accepted_reply(messages: Sequence[BaseMessage]) -> int:
    """Return the position of the first message that no accepted request has held."""
    after_any_reply = 0
    for position in reversed(range(len(messages))):
        message = messages[position]
        if isinstance(message, AIMessage) and not is_refused(message):
            # Middleware writes assistant messages too, but only a model's have metadata.
            if message.response_metadata:
                return position + 1
            after_any_reply = after_any_reply or position + 1
    return after_any_reply


def _name_suspects(error: ContentRefusedError, messages: Sequence[BaseMessage]) -> None:
    """Add the messages that moderation may have refused, since the service names none."""
    suspects = range(since_last_accepted_reply(messages), len(messages))
    error.message_indexes = tuple(suspects)
    error.message_ids = tuple(messages[position].id for position in suspects)
    if suspects:
        last = f" to messages[{suspects[-1]}]" if len(suspects) > 1 else ""
        error.args = (f"{error} New since the last accepted reply: messages[{suspects[0]}]{last}.",)
