"""A window on a history, whose start moves seldom."""

from collections import deque
from collections.abc import Iterable
from itertools import accumulate
from typing import Any

from langchain_core.language_models import BaseLanguageModel
from langchain_core.messages import BaseMessage, MessageLikeRepresentation
from langchain_core.prompt_values import PromptValue

from .._request.messages import to_message
from ..chat_models import ChatDeepSeekMessages
from ..errors import ContextWindowExceededError
from ._rounds import (
    Counter,
    Round,
    cuts_to_fit,
    flatten,
    has_user_request,
    is_request,
    said_by_user,
    split_rounds,
    warn_of_cut,
    with_cuts,
)
from ._updates import updates_in_force


def trim_in_steps(
    messages: Iterable[MessageLikeRepresentation] | PromptValue | BaseMessage,
    *,
    max_tokens: int,
    token_counter: BaseLanguageModel[Any] | Counter | None = None,
) -> list[BaseMessage]:
    """Return the system prompt and the newest messages, in at most `max_tokens`.

    Whenever the window is full, its older half goes. Until it is full again each result extends
    the one before, so the cache hits. Pass the whole history each time.

    A call stays with its results, and the window opens with the user's request that it answers.
    If the newest results alone are too large, they are cut in the middle.

    Args:
        messages: The history. It is not changed.
        max_tokens: The size of the window. Leave room for tools and for the reply.
        token_counter: A chat model, or a function of a list of messages. The default is this
            package's offline estimate.

    Raises:
        ContextWindowExceededError: The prompt, the request and the newest reply do not fit.
    """
    prompt, rounds = split_rounds(_read(messages))
    counter: Any = token_counter or ChatDeepSeekMessages()
    count: Counter = getattr(counter, "get_num_tokens_from_messages", counter)
    appends = getattr(counter, "system_updates", None) == "append"
    window = _Window(max_tokens - count(prompt), count, appends=appends)
    for round in rounds:
        window.add(round)
    return [*prompt, *window.messages()]


def _read(given: Any) -> list[BaseMessage]:
    if isinstance(given, PromptValue):
        return given.to_messages()
    items = [given] if isinstance(given, str | dict | BaseMessage) else given  # these iterate too
    return [to_message(item, place) for place, item in enumerate(items)]


class _Window:
    """Takes the history round by round, so that every turn drops rounds at the same places."""

    def __init__(self, tokens: int, count: Counter, *, appends: bool) -> None:
        self._tokens = tokens
        self._count = count
        self._appends = appends
        self._carried: list[BaseMessage] = []  # kept from dropped rounds: request and updates
        self._room = tokens  # the tokens that are left beside those
        self._rounds: deque[tuple[Round, int]] = deque()
        self._used = 0

    def add(self, round: Round) -> None:
        size = self._count(round)
        self._rounds.append((round, size))
        self._used += size
        if self._used <= self._room:
            return
        while self._rounds and (
            self._is_request(self._rounds[0][0])
            or (len(self._rounds) > 1 and self._used > self._room / 2)
        ):
            self._drop_oldest()

    def messages(self) -> list[BaseMessage]:
        kept = flatten(round for round, _ in self._rounds)
        return self._carried + (kept if self._used <= self._room else self._cut_to_fit(kept))

    def _is_request(self, round: Round) -> bool:
        """A human message that middleware added must not take the place of the user's request."""
        return is_request(round) and (has_user_request(round) or not said_by_user(self._carried))

    def _cut_to_fit(self, newest: Round) -> Round:
        cut = with_cuts(newest, cuts_to_fit(newest, self._room, self._count))
        if self._count(cut) > self._room:
            raise ContextWindowExceededError(
                "max_tokens is too small for the system prompt and the newest messages."
            )
        warn_of_cut()
        return cut

    def _newest_that_fit(self, request: Round) -> Round:
        """Drop an earlier message that was too large to answer, or it would fail this turn too."""
        sizes = accumulate(self._count([message]) for message in reversed(request))
        return request[-max(1, sum(size <= self._tokens for size in sizes)) :]

    def _drop_oldest(self) -> None:
        round, size = self._rounds.popleft()
        self._used -= size
        request = said_by_user(self._carried)
        if has_user_request(round) or not request:
            request = self._newest_that_fit(said_by_user(round))
        carried = request + updates_in_force(self._carried + round, appends=self._appends)
        if carried != self._carried:
            self._carried = carried
            self._room = self._tokens - self._count(carried)
