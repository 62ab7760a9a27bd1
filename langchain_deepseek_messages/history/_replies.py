"""What a reply's metadata says about the request that it answered."""

from langchain_core.messages import BaseMessage

from .._response.message import is_from_llm_cache
from .._wire.json import Json

MARK_KEY = "compaction"
SUMMARY_COST_KEY = "compaction_cost"


def compaction_mark(reply: BaseMessage) -> object:
    """Return a value that differs between two replies if the thread was compacted in between."""
    return reply.response_metadata.get(MARK_KEY)


def cost_of(reply: BaseMessage, key: str = "cost") -> Json:
    """Return the total and currency, or nothing. Other providers use "cost" in their own ways."""
    match reply.response_metadata.get(key):
        case {"total": int() | float() as total, "currency": str(currency)}:
            is_free = key == "cost" and is_from_llm_cache(reply)
            return {"total": 0.0 if is_free else total, "currency": currency}
    return {}


def used_web_tools(reply: BaseMessage) -> bool:
    """Return True if the reply's token counts are sums over the service's own steps."""
    usage = reply.response_metadata.get("usage")
    return isinstance(usage, dict) and bool(usage.get("server_tool_use"))
