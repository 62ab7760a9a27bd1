"""Sends a reply back to the model, because it lacks a required call or cannot be used.

DeepSeek cannot force a call while it thinks. So `force_call` first reminds the model, which keeps
thinking and the cache. Only then is a tool forced, with thinking off. If several are allowed, one
more request asks the model which.

`correct` handles every other unusable reply. The caller sees a correction only if it is good.
"""

from dataclasses import replace

from ..._request.tool_choice import ToolChoice
from ..._request.tools import wire_name
from ..._response.reply import TURN_ENDED, ModelReply
from ..._support.reporting import logger
from ..._wire.blocks import DEEPSEEK_WEB_TOOLS
from ..._wire.json import Json
from ..call import Answered, CallContext, Log, answers
from ..problems import ReplyProblem, miswritten_calls
from ..request import RequestPlan, tool_mode

_PICKER_NAME = "choose_next_tool"


def force_call(call: CallContext, log: Log) -> RequestPlan | None:
    last = log[-1]
    if not (isinstance(last, Answered) and _lacks_call(call, log)):
        return None
    shown = answers(log)
    choice = shown[-1].request.tool_choice
    if last.request.purpose == "pick_tool":
        return _force_picked(last, choice)
    if len(shown) > 2 or not _can_be_reminded(log):
        return None
    logger.info("Follow-up: a tool call is required, and the reply has no valid one")
    problem = ReplyProblem("no call", miswritten_calls(last.reply), _reminder(call, choice))
    request = call.follow_up(last.request, last.reply, problem)
    # High safety needs thinking and is never dropped, so with it we can only ask again.
    return request if len(shown) == 1 or call.config.has_high_safety else _last_resort(request)


def _reminder(call: CallContext, choice: ToolChoice) -> str:
    """Return the words that tell the model what its reply must be."""
    names = ", ".join(map(wire_name, choice.allowed))
    if call.check and choice.allowed == (call.check.target.name,):
        return f"Give your answer now, as a call to the tool {names}, or as only its JSON."
    return f"Your reply must be a tool call, not prose. Call one of these tools now: {names}."


def _lacks_call(call: CallContext, log: Log) -> bool:
    """Return True if a required call has not come, and the service has not yet forced one."""
    first = log[0].request
    if not first.tool_choice.must_call:
        return False
    was_forced = first.tool_choice.mode == "forced" and not first.thinking
    cannot_be_pressed = was_forced and tool_mode(call.config).is_native
    return not (cannot_be_pressed or answers(log)[-1].reply.has_valid_call)


def _can_be_reminded(log: Log) -> bool:
    """Return False after a reply that was cut or refused, for which a reminder does nothing."""
    return answers(log)[-1].reply.stop_reason in TURN_ENDED


def _last_resort(request: RequestPlan) -> RequestPlan:
    """Force a call. Thinking can be off only without the title and DeepSeek's web tools."""
    choice = request.tool_choice
    tools = [t for t in request.conversation.tools if t.get("type") not in DEEPSEEK_WEB_TOOLS]
    request = replace(request, thinking=False, title=False)
    if len(choice.allowed) == 1:
        return _forcing(request, choice.allowed[0], tools)
    logger.info("Follow-up: asking which tool to force")
    picker = _picker_tool(tools, choice)
    return replace(_forcing(request, picker["name"], [*tools, picker]), purpose="pick_tool")


def _force_picked(picked: Answered, choice: ToolChoice) -> RequestPlan | None:
    name = _picked_name(picked.reply, choice)
    *tools, _ = picked.request.conversation.tools
    return replace(_forcing(picked.request, name, tools), purpose="answer") if name else None


def _forcing(request: RequestPlan, name: str, tools: list[Json]) -> RequestPlan:
    conversation = replace(request.conversation, tools=tools)
    return replace(request, conversation=conversation, tool_choice=ToolChoice("forced", (name,)))


def _picker_tool(tools: list[Json], choice: ToolChoice) -> Json:
    """Build a tool whose argument chooses among several, since only one tool can be forced."""
    name, taken = _PICKER_NAME, {tool["name"] for tool in tools}
    while name in taken:
        name += "_"
    # When a tool is named the model is shown no others, so they are described here.
    options = {
        wire_name(tool["name"]): tool.get("description", "")
        for tool in tools
        if tool["name"] in choice.allowed
    }
    listing = "\n".join(f"- {option}: {description}" for option, description in options.items())
    return {
        "name": name,
        "description": f"Choose the tool to call next, out of:\n{listing}",
        "input_schema": {
            "type": "object",
            "properties": {"name": {"type": "string", "enum": list(options)}},
            "required": ["name"],
        },
    }


def _picked_name(reply: ModelReply, choice: ToolChoice) -> str | None:
    picks = [call.arguments.get("name") for call in reply.calls if call.fault is None]
    return next((name for name in choice.allowed if wire_name(name) in picks), None)


def correct(call: CallContext, log: Log) -> RequestPlan | None:
    last = log[-1]
    if not isinstance(last, Answered) or (_lacks_call(call, log) and _can_be_reminded(log)):
        return None
    problem = _missing_call(call, last) or last.problem
    made = sum(isinstance(each, Answered) and each.request.purpose == "correction" for each in log)
    if problem is None or made >= call.config.settings.max_corrections:
        return None
    logger.info("Correction: the reply has %s", problem.name)
    return replace(call.follow_up(last.request, last.reply, problem), purpose="correction")


def _missing_call(call: CallContext, outcome: Answered) -> ReplyProblem | None:
    """Return a reminder if a forced call did not come. Some hosts ignore a forced choice."""
    choice, reply = outcome.request.tool_choice, outcome.reply
    if choice.must_call and reply.has_ended_turn and not reply.calls:
        return ReplyProblem("no call", instruction=_reminder(call, choice))
    return None


def good_correction(log: Log) -> ModelReply | None:
    """Return the last reply, if it is a correction that can stand in for what was wrong."""
    match log[-1]:
        case Answered(RequestPlan(purpose="correction") as request, _, reply, None):
            needs_call = request.tool_choice.must_call or bool(reply.calls)
            if reply.has_ended_turn and (reply.has_valid_call or not needs_call):
                return reply
    return None
