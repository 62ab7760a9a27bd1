"""The middleware that every agent should have, in its order."""

from typing import Any

from langchain.agents.middleware import AgentMiddleware

from ._compaction import CompactionMiddleware
from ._loop_guard import LoopGuardMiddleware
from ._moderation import ModerationRecoveryMiddleware
from ._prompt_cache import PromptCacheMiddleware


def recommended_middleware(trigger: int | None = None) -> list[AgentMiddleware[Any, Any, Any]]:
    """Return a new list of all the middleware that an agent should have. List your own before it.

    Args:
        trigger: Summarize the older part of a thread when a request would have more tokens than
            this. The default is 80% of the model's context, or less in a small one.
    """
    return [
        CompactionMiddleware(trigger),
        LoopGuardMiddleware(),
        ModerationRecoveryMiddleware(),
        PromptCacheMiddleware(),
    ]
