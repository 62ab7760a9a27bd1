"""The body that a call would send."""

from typing import Any

from langchain_core.language_models import LanguageModelInput
from langchain_core.runnables import Runnable, RunnableBinding, RunnableWithFallbacks
from langchain_core.runnables.retry import RunnableRetry

from .._structured.runnable import StructuredOutput
from ..chat_models import ChatDeepSeekMessages
from ..errors import InvalidRequestError


def preview_request(
    model: Runnable[Any, Any], input: LanguageModelInput, **kwargs: Any
) -> dict[str, Any]:
    """Return the body of the first request that `model.invoke(input, **kwargs)` would send.

    It needs no key. Nothing is uploaded, so a file's id is a stand-in, and no extension is run.

    Args:
        model: The chat model, or what its `bind`, `bind_tools`, `with_config`, `with_retry`,
            `with_fallbacks` or `with_structured_output` returned.
        input: The messages.
        **kwargs: Settings for this call.
    """
    if isinstance(model, ChatDeepSeekMessages):
        call, _ = model._prepare_input(input, kwargs)
        return call.preview()
    if isinstance(model, StructuredOutput):
        return preview_request(model.model, input, **kwargs)
    if isinstance(model, RunnableWithFallbacks):
        return preview_request(model.runnable, input, **kwargs)
    if isinstance(model, RunnableBinding | RunnableRetry):
        return preview_request(model.bound, input, **{**model.kwargs, **kwargs})
    raise InvalidRequestError(
        f"A {type(model).__name__} is not a ChatDeepSeekMessages, bound or not."
    )
