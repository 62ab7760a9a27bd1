"""Middleware for `create_agent` and deep agents. It needs the `agents` extra.

Give an agent `middleware=recommended_middleware()`, after any middleware of your own. Each class in
that list wraps the agent's call of the model, and rewrites the request on its way there. Only
moderation recovery edits the thread's own messages.
"""

try:
    import langchain.agents as _  # noqa: F401
except ImportError as error:
    raise ImportError("Install langchain-deepseek-messages with its `agents` extra.") from error

from ._compaction import CompactionMiddleware
from ._deepagents import register_deepagents_profile
from ._loop_guard import LoopGuardMiddleware
from ._moderation import ModerationRecoveryMiddleware
from ._prompt_cache import PromptCacheMiddleware
from ._recommended import recommended_middleware

__all__ = [
    "CompactionMiddleware",
    "LoopGuardMiddleware",
    "ModerationRecoveryMiddleware",
    "PromptCacheMiddleware",
    "recommended_middleware",
    "register_deepagents_profile",
]
