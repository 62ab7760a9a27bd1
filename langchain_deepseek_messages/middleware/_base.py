"""Lets a middleware write its logic once, for sync and async agents."""

from collections.abc import Awaitable, Callable, Generator
from typing import Any

from langchain.agents.middleware.types import (
    AgentMiddleware,
    AgentState,
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
)

Response = ModelResponse[Any] | ExtendedModelResponse[Any]
ModelCalls = Generator[ModelRequest[Any], ModelResponse[Any], Response]
"""Yields each request to make, and gets back its response or its exception."""


class ModelCallMiddleware(AgentMiddleware[AgentState[Any], Any, Any]):
    def _call_model(self, request: ModelRequest[Any]) -> ModelCalls:
        raise NotImplementedError

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> Response:
        calls = self._call_model(request)
        try:
            request = next(calls)
            while True:
                try:
                    response = handler(request)
                except Exception as error:
                    request = calls.throw(error)
                else:
                    request = calls.send(response)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> Response:
        calls = self._call_model(request)
        try:
            request = next(calls)
            while True:
                try:
                    response = await handler(request)
                except Exception as error:
                    request = calls.throw(error)
                else:
                    request = calls.send(response)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
