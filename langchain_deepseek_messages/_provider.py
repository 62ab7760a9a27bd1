"""Lets apps that take a model's name as a string choose this one."""

from typing import Any

from .chat_models import ChatDeepSeekMessages


def register_provider() -> None:
    """Make names such as `"deepseek_messages:deepseek-flash"` build a `ChatDeepSeekMessages`.

    Call it once, before `init_chat_model`, `create_agent` or `create_deep_agent` gets such a name.
    It needs the `agents` extra.

    Raises:
        RuntimeError: This version of `langchain` keeps its providers in some other way.
    """
    from langchain.chat_models import base

    # LangChain has no public way to add a provider.
    providers = getattr(base, "_BUILTIN_PROVIDERS", None)
    if not isinstance(providers, dict):
        raise RuntimeError(
            "This version of langchain has no table of providers to add to. Pass a "
            "ChatDeepSeekMessages instance in place of the model's name."
        )
    providers["deepseek_messages"] = (__package__, ChatDeepSeekMessages.__name__, _create)


def _create(cls: type[ChatDeepSeekMessages], **settings: Any) -> ChatDeepSeekMessages:
    return cls(**settings)
