"""A window on a history, whose start moves seldom."""

from collections import deque
from collections.abc import Iterable
from itertools import accumulate
from typing import Any, NamedTuple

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
    from_newest_user_message,
    has_user_request,
    is_request,
    is_system,
    parts_counter,
    said_by_user,
    split_rounds,
    warn_of_cut,
    with_cuts,
)
from ._updates import Updates, fold_updates, warn_of_dropped_updates, without_repeats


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
    If the newest results alone are too large, they are cut in the middle. Later system messages
    stay, but if they fill over half of the window, the oldest are dropped with a warning.

    Args:
        messages: The history. It is not changed.
        max_tokens: The size of the window. Leave room for tools and for the reply.
        token_counter: A chat model, or a function of a list of messages. The default is this
            package's offline estimate. Pass your model if it has `system_updates="replace"`.

    Raises:
        ContextWindowExceededError: The prompt, the request and the newest reply do not fit.
    """
    counter: Any = token_counter or ChatDeepSeekMessages()
    count_whole: Counter = getattr(counter, "get_num_tokens_from_messages", counter)
    is_ours = isinstance(getattr(counter, "bound", counter), ChatDeepSeekMessages)
    count = parts_counter(count_whole) if is_ours else count_whole
    appends = getattr(counter, "system_updates", None) != "replace"
    prompt, rounds = split_rounds(without_repeats(_read(messages), appends=appends))
    window = _Window(max_tokens - count_whole(prompt), count, appends=appends)
    for round in rounds:
        window.add(round)
    newest = window.messages()
    trimmed = [*prompt, *newest]
    # Rounds are counted alone, so without the copy of the prompt that each update brings along.
    if any(map(is_system, newest)) and count_whole(trimmed) > max_tokens:
        return fold_updates(trimmed, appends=appends)
    return trimmed


def _read(given: Any) -> list[BaseMessage]:
    if isinstance(given, PromptValue):
        return given.to_messages()
    items = [given] if isinstance(given, str | dict | BaseMessage) else given  # these iterate too
    return [to_message(item, place) for place, item in enumerate(items)]


class _Counted(NamedTuple):
    round: Round
    tokens: int


class _Window:
    """Takes the history round by round, so that every turn drops rounds at the same places."""

    def __init__(self, tokens: int, count: Counter, *, appends: bool) -> None:
        self._tokens = tokens
        self._count = count
        self._appends = appends
        self._request: list[BaseMessage] = []  # this and the updates outlive their rounds
        self._updates: list[BaseMessage] = []
        self._has_dropped_updates = False
        self._room = tokens  # the tokens that are left beside those two
        self._rounds: deque[_Counted] = deque()
        self._used = 0

    def add(self, round: Round) -> None:
        tokens = self._count(round)
        self._rounds.append(_Counted(round, tokens))
        self._used += tokens
        if self._used <= self._room:
            return
        while self._rounds and (
            self._is_request(self._rounds[0].round)
            or (len(self._rounds) > 1 and self._used > self._room / 2)
        ):
            self._drop_oldest()

    def messages(self) -> list[BaseMessage]:
        kept = flatten(each.round for each in self._rounds)
        if self._used > self._room:
            kept = self._cut_to_fit(kept)
        if self._has_dropped_updates:
            warn_of_dropped_updates()
        return [*self._request, *self._updates, *kept]

    def _is_request(self, round: Round) -> bool:
        """A human message that middleware added must not take the place of the user's request."""
        return is_request(round) and (has_user_request(round) or not self._request)

    def _cut_to_fit(self, newest: Round) -> Round:
        cuts = cuts_to_fit(newest, self._room, self._count)
        shortened = with_cuts(newest, cuts)
        size = self._count(shortened)
        if size > self._room:
            left = self._tokens - self._count(self._request) - size
            has_newer = bool(Updates.of(newest, appends=self._appends).appended)
            self._carry(self._request, self._updates_within(left, [], least=0 if has_newer else 1))
        if size > self._room:
            raise ContextWindowExceededError(
                "max_tokens is too small for the system prompt and the newest messages."
            )
        if cuts:
            warn_of_cut()
        return shortened

    def _newest_that_fit(self, request: Round) -> Round:
        """Drop an earlier message that was too large to answer, or it would fail this turn too."""
        sizes = accumulate(self._count([message]) for message in reversed(request))
        fitting = sum(size <= self._tokens for size in sizes)
        return request[-max(fitting, len(from_newest_user_message(request))) :]

    def _drop_oldest(self) -> None:
        round, tokens = self._rounds.popleft()
        self._used -= tokens
        request, updates = self._request, self._updates
        if has_user_request(round) or not request:
            request = self._newest_that_fit(said_by_user(round))
        if any(map(is_system, round)):
            updates = self._updates_within(self._tokens // 2, round, least=1)
        self._carry(request, updates)

    def _updates_within(self, tokens: int, dropped: Round, *, least: int) -> list[BaseMessage]:
        """Return the updates so far and those of a dropped round, less the oldest if need be."""
        updates = Updates.of([*self._updates, *dropped], appends=self._appends)
        fitting = max(updates.how_many_fit(tokens, self._count), least)
        self._has_dropped_updates |= fitting < len(updates.appended)
        return updates.newest(fitting).as_one_run()

    def _carry(self, request: list[BaseMessage], updates: list[BaseMessage]) -> None:
        if (request, updates) != (self._request, self._updates):
            self._request, self._updates = request, updates
            self._room = self._tokens - self._count(request + updates)
