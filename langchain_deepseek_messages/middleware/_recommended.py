"""The middleware that every agent should have, in its order."""

from typing import Any

from langchain.agents.middleware import AgentMiddleware

from ._compaction import CompactionMiddleware
from ._loop_guard import LoopGuardMiddleware
from ._moderation import ModerationRecoveryMiddleware
from ._prompt_cache import PromptCacheMiddleware
from ._stream_retry import StreamRetryMiddleware


def recommended_middleware(trigger: int | None = None) -> list[AgentMiddleware[Any, Any, Any]]:
    """Return a new list of all the middleware that an agent should have. List your own before it.

    It summarizes a long thread, stops a loop, recovers from a refusal by moderation, keeps the
    prompt cache warm, and asks again when a streamed answer breaks off.

    Args:
        trigger: Summarize the older part of a thread when a request would have more tokens than
            this. The default is 80% of the model's context, or less in a small one.
    """
    return [
        CompactionMiddleware(trigger),
        LoopGuardMiddleware(),
        ModerationRecoveryMiddleware(),
        PromptCacheMiddleware(),
        StreamRetryMiddleware(),
    ]
