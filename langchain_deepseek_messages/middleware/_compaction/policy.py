"""Decides what to leave out of a request that is too large. Nothing here sends one."""

from dataclasses import dataclass, replace

from ...history._compacted.record import Fold, Id, Summary
from ...history._compacted.view import latest_request
from ...history._rounds import (
    Counter,
    Round,
    cuts_to_fit,
    cuts_to_save,
    flatten,
    from_newest_user_message,
    has_user_request,
    is_request,
    is_system,
    kind_of,
    said_by_user,
    warn_of_cut,
    with_cuts,
)
from ...history._updates import Updates, leading_prompt, warn_of_dropped_updates
from .limits import Limits
from .window import Window

_FIRST_PAUSE = 8  # messages after a failed summary; each further failure doubles it
_MAX_UNCACHED_SHARE = 0.1  # of a summary request


def fold_updates(window: Window, limits: Limits, *, least_saving: int) -> Window:
    """Move the later system messages into the leading prompt, if that saves enough.

    The appended ones may fill half of the request. Beyond that the oldest go, but never the newest.
    """
    prompt = leading_prompt(window.messages)
    later = window.messages[len(prompt) :]
    last = next((m for m in reversed(later) if is_system(m) and m.id in window.own), None)
    if last is None:
        return window
    updates = Updates.of(later, appends=window.record.appends)
    needed = window.meter.request(prompt + latest_request(later, window.own))
    allowance = min(limits.trigger, max(limits.room - needed, limits.room // 5)) // 2
    kept = max(updates.how_many_fit(allowance, window.meter.messages), 1)
    folded = window.with_view(fold=Fold(last.id, kept))
    if window.estimate() - folded.estimate() < max(least_saving, 1):
        return window
    if kept < len(updates.appended):
        warn_of_dropped_updates()
    return folded


def cut_requests(window: Window, limits: Limits) -> Window:
    """Make each round fit beside the head, or it could be neither sent nor summarized.

    This cuts the largest of the user's messages, but never the newest.
    """
    count = window.meter.messages
    request = latest_request(window.view.messages, window.own)
    may_cut = window.own - {message.id for message in from_newest_user_message(request)}
    for round in window.view.rounds or [[]]:
        said = [each for each in round if kind_of(each) != "tool"]  # results are cut later
        if (excess := window.head_size + count(said) - limits.room) > 0:
            earlier = [each for each in said_by_user(window.view.head + said) if each.id in may_cut]
            characters = limits.room // max(10, len(earlier))
            chosen = cuts_to_save(earlier, excess, characters, count)
            window = _with_cuts(window, {message.id: characters for message in chosen})
    return window


def cut_results(window: Window, limits: Limits, size: int) -> tuple[Window, int]:
    """Cut the tool results that are too large to keep. Return the new window and its size."""
    half_the_room = (limits.room - window.head_size) // 2
    largest = min(max(limits.keep, limits.trigger // 2), half_the_room)
    for index in reversed(range(len(window.view.rounds))):
        if (before := window.size_of([index])) > largest:
            round = window.view.rounds[index]
            cuts = cuts_to_fit(round, largest // 2, window.meter.messages)
            window = _with_cuts(window, {round[place].id: cut for place, cut in cuts.items()})
            size -= before - window.size_of([index])
        if size <= limits.room:
            break  # older results are in the cache, and an edit would lose it
        largest = half_the_room
    return window, size


def _with_cuts(window: Window, cuts: dict[Id, int]) -> Window:
    if not cuts:
        return window
    warn_of_cut()
    return window.with_view(cuts=window.record.cuts | cuts)


@dataclass(frozen=True)
class SummaryPlan:
    draft: Summary
    """What the summary will replace. It has no text yet."""
    shown: Round
    """What its writer sees after the head."""


def plan_summary(window: Window, limits: Limits, size: int) -> SummaryPlan | None:
    """Choose the oldest rounds for a summary to replace, unless none is worth writing."""
    rounds = window.view.rounds
    shown = _rounds_to_show(window, limits, size)
    limit = min(len(shown), _start_of_tail(window, limits))
    start = next((n for n in range(limit, 0, -1) if rounds[n][0].id in window.own), None)
    if start is None:
        return None
    draft = Summary(
        text="",
        opening=[message.id for message in window.view.opening],
        kept_from=rounds[start][0].id,
        pins_request=not latest_request(flatten(rounds[start:]), window.own),
    )
    last = window.record.summary  # the best guess at the length of the next
    saving = window.saving(replace(draft, text=last.text if last else ""))
    is_worth_it = _is_worth_buying(window, limits, size, saving)
    return SummaryPlan(draft, flatten(shown)) if is_worth_it else None


def _rounds_to_show(window: Window, limits: Limits, size: int) -> list[Round]:
    """Return the rounds of the summary request: as many as fit, from the oldest."""
    count = window.meter.messages
    rounds = list(window.view.rounds)
    if rounds and (newest := count(rounds[-1])) > size * _MAX_UNCACHED_SHARE:
        rounds[-1] = _abridged(rounds[-1], count)
        size -= newest - count(rounds[-1])
    while rounds and size > limits.room:
        size -= count(rounds.pop())
    return rounds


def _abridged(newest: Round, count: Counter) -> Round:
    """Leave out what the cache lacks. The round is kept, so it would be paid for twice."""
    return [] if is_request(newest) else with_cuts(newest, cuts_to_fit(newest, 0, count))


def _start_of_tail(window: Window, limits: Limits) -> int:
    """Return the first of the rounds that fit in `keep`. The newest always stays.

    If that is only a note from middleware, so does the reply before it. Without one, the model
    would take the user's request for unanswered.
    """
    rounds = window.view.rounds
    left = min(limits.keep, (limits.room - window.head_size) // 2)
    last = len(rounds) - 1
    is_note = bool(rounds) and is_request(rounds[last]) and not has_user_request(rounds[last])
    for index in range(last, -1, -1):
        left -= window.size_of([index])
        if left < 0:
            return min(index + 1, last - 1 if is_note else last)
    return 0


def _is_worth_buying(window: Window, limits: Limits, size: int, saving: int) -> bool:
    """Return True if a summary is worth its price and the cache miss that follows it."""
    if size > limits.room or limits.overflows:
        newest_can_fit = window.size_of([len(window.view.rounds) - 1]) < limits.context
        return newest_can_fit and saving > (0 if limits.overflows else limits.trigger // 10)
    # If what must stay is near the trigger or above it, the next summary would follow at once.
    return size - saving <= limits.trigger * 0.9 or saving >= size / 2


def adopt_summary(window: Window, summary: Summary) -> Window:
    shown = {message.id for message in window.with_view(summary=summary).view.messages}
    cuts = {id: cut for id, cut in window.record.cuts.items() if id in shown}
    return window.with_view(summary=summary, cuts=cuts, failures=0, retry_at=0)


def pause_summaries(window: Window, thread_length: int) -> Window:
    """Put off the next try, after a summary that could not be used."""
    record = window.record
    retry_at = thread_length + _FIRST_PAUSE * 2**record.failures
    return replace(window, record=replace(record, failures=record.failures + 1, retry_at=retry_at))
