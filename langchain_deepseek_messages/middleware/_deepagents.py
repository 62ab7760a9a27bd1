"""Gives deep agents, and each of their subagents, the recommended middleware."""

from ._compaction import CompactionMiddleware
from ._recommended import recommended_middleware

# deepagents finds a profile by a model's `ls_provider`, or by the prefix of a name given as text.
_PROVIDERS = ("deepseek", "deepseek_messages")


class _ProfileCompaction(CompactionMiddleware):
    @property
    def name(self) -> str:
        """Not the name of deepagents' own, which would put the user's middleware behind this."""
        return "CompactionMiddleware"


def register_deepagents_profile(*, trigger: int | None = None) -> None:
    """Add `recommended_middleware()` to every deep agent and subagent on a DeepSeek model.

    Call it before `create_deep_agent`. Compaction takes the place of deepagents' summarization.
    `ChatDeepSeek` gets the profile too, since deepagents cannot tell it from our model.

    Args:
        trigger: The `trigger` of `CompactionMiddleware`.
    """
    from deepagents import HarnessProfile, register_harness_profile
    from deepagents.middleware import SummarizationMiddleware

    middleware = [
        _ProfileCompaction(trigger) if isinstance(each, CompactionMiddleware) else each
        for each in recommended_middleware()
    ]
    profile = HarnessProfile(
        extra_middleware=middleware, excluded_middleware=frozenset({SummarizationMiddleware})
    )
    for provider in _PROVIDERS:
        register_harness_profile(provider, profile)
