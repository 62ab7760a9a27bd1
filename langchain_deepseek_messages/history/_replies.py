"""What a reply's metadata says about the request that it answered."""

from langchain_core.messages import BaseMessage

COMPACTION_KEY = "compaction"


def compaction_mark(reply: BaseMessage) -> object:
    """Return a value that differs between two replies if the thread was compacted in between."""
    return reply.response_metadata.get(COMPACTION_KEY)


def used_web_tools(reply: BaseMessage) -> bool:
    """Say whether the reply's token counts are sums over the service's own steps."""
    usage = reply.response_metadata.get("usage")
    return isinstance(usage, dict) and bool(usage.get("server_tool_use"))
