"""The middleware that asks again when a streamed answer breaks off."""

from typing import Any

from langchain.agents.middleware.types import ModelRequest

from .._admission.admission import backoff
from .._flow.steps import Flow, Pause
from .._support.reporting import logger
from ..errors import DeepSeekError
from ._base import ModelCallMiddleware, Response, Send, config_of


class StreamRetryMiddleware(ModelCallMiddleware):
    """Repeats a call whose stream broke after its answer began.

    The model cannot, since its caller would add the new chunks to the broken start. A new call has
    a message of its own. It gets only the retries that the last call left unused, so all of them
    together keep to the model's `max_retries`. When none is left, the error is raised.
    """

    def _call_model(self, request: ModelRequest[Any], send: Send) -> Flow[Response]:
        config = config_of(request.model, request.model_settings)
        for repeats in range(config.settings.max_retries if config else 0):
            try:
                return (yield from send(request))
            except DeepSeekError as error:
                if not error.unused_retries:
                    raise
                logger.info("Asking again from the start, after %s", error.code)
                settings = {**request.model_settings, "max_retries": error.unused_retries - 1}
                request = request.override(model_settings=settings)
            yield from Pause(backoff(repeats))
        return (yield from send(request))
