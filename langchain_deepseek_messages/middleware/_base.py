"""Lets a middleware write its logic once, for sync and async agents."""

from collections.abc import Awaitable, Callable, Generator
from contextlib import closing
from typing import Any, TypeVar

from langchain.agents.middleware.types import (
    AgentMiddleware,
    AgentState,
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
)

from .._request.roles import to_message

_Call = TypeVar("_Call")
_Outcome = TypeVar("_Outcome")
_Result = TypeVar("_Result")

Response = ModelResponse[Any] | ExtendedModelResponse[Any]
Requests = Generator[ModelRequest[Any], ModelResponse[Any], _Result]
"""Yields each request to make, and gets back its response or its exception."""
ModelCalls = Requests[Response]


class ModelCallMiddleware(AgentMiddleware[AgentState[Any], Any, Any]):
    def _call_model(self, request: ModelRequest[Any]) -> ModelCalls:
        raise NotImplementedError

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> Response:
        return drive(self._call_model(_with_messages(request)), handler)

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> Response:
        return await adrive(self._call_model(_with_messages(request)), handler)


def _with_messages(request: ModelRequest[Any]) -> ModelRequest[Any]:
    """Other middleware may have added dicts, pairs or strings, which a model takes too."""
    messages: Any = [to_message(item, place) for place, item in enumerate(request.messages)]
    return request.override(messages=messages)


def drive(calls: Generator[_Call, _Outcome, _Result], make: Callable[[_Call], _Outcome]) -> _Result:
    """Make each call that a generator yields, and return what it returns."""
    with closing(calls):
        try:
            call = next(calls)
            while True:
                try:
                    outcome = make(call)
                except Exception as error:
                    call = calls.throw(error)
                else:
                    call = calls.send(outcome)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]


async def adrive(
    calls: Generator[_Call, _Outcome, _Result], make: Callable[[_Call], Awaitable[_Outcome]]
) -> _Result:
    with closing(calls):
        try:
            call = next(calls)
            while True:
                try:
                    outcome = await make(call)
                except Exception as error:
                    call = calls.throw(error)
                else:
                    call = calls.send(outcome)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
