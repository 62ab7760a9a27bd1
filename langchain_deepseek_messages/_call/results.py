"""The last look at a result, which LangChain may have summed from chunks or found in a cache."""

from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, LLMResult

from .._support.warn import warn
from ..errors import ReplyWarning


def review_result(result: LLMResult) -> LLMResult:
    """Take out what moderation refused, and warn of a cached reply that has no answer."""
    for generations in result.generations:
        message = getattr(generations[0], "message", None) if generations else None
        if not isinstance(message, AIMessage):
            continue
        if message.response_metadata.get("stop_reason") == "refusal":
            info = generations[0].generation_info
            generations[0] = ChatGeneration(message=_only_refusal(message), generation_info=info)
        elif _is_from_cache(message) and not (message.text or message.tool_calls):
            warn(
                "The LLM cache returned a reply with no answer and no valid tool call. Clear the "
                "cache to ask again.",
                ReplyWarning,
            )
    return result


def _is_from_cache(message: AIMessage) -> bool:
    return "total_cost" in (message.usage_metadata or ())  # LangChain's mark on a hit


def _only_refusal(message: AIMessage) -> AIMessage:
    refusals = [
        {name: value for name, value in block.items() if name != "index"}
        for block in message.content
        if isinstance(block, dict) and block.get("type") == "refusal"
    ]
    extra = message.additional_kwargs
    fields = {
        "content": refusals or [{"type": "refusal", "refusal": ""}],  # events v3 drops the block
        "additional_kwargs": {name: extra[name] for name in extra if name != "reasoning_content"},
        "invalid_tool_calls": [{**call, "args": ""} for call in message.invalid_tool_calls],
    }
    return message.model_copy(update=fields)
