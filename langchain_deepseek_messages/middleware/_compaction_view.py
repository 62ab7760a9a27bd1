"""What the model is shown of a compacted thread."""

from collections.abc import Container, Sequence
from dataclasses import dataclass

from langchain_core.messages import BaseMessage, HumanMessage

from ..history._cutting import cut
from ..history._rounds import Round, flatten, said_by_user, split_rounds
from ..history._updates import updates_in_force
from ._compaction_record import Summary

_PREFACE = "[The earlier part of this conversation was replaced by this summary, which you wrote.]"


@dataclass(frozen=True)
class View:
    opening: list[BaseMessage]
    """All up to the end of the user's first request. It is never replaced."""
    rounds: list[Round]
    """What follows it."""
    appends: bool
    """Whether later system messages add to the prompt."""
    latest_request: list[str]
    """The ids of its messages."""

    @classmethod
    def of(
        cls,
        messages: Sequence[BaseMessage],
        thread_ids: Container[str | None],
        cuts: dict[str, int],
        *,
        appends: bool,
    ) -> "View":
        """Split a request's messages. Those that are not the thread's are other middleware's."""
        prompt, rounds = split_rounds(
            cut(message, cuts[message.id]) if message.id in cuts else message
            for message in messages
        )
        requests = {
            end: ids
            for end, round in enumerate(rounds, start=1)
            if (ids := [str(each.id) for each in said_by_user(round) if each.id in thread_ids])
        }
        first, latest = min(requests, default=1), max(requests, default=1)
        opening = prompt + flatten(rounds[:first])
        return cls(opening, rounds[first:], appends, requests.get(latest, []))

    def start(self, summary: Summary | None) -> int:
        """Return how many rounds a summary replaces."""
        ids = [round[0].id for round in self.rounds]
        return ids.index(summary.kept_from) if summary and summary.kept_from in ids else 0

    def head(self, summary: Summary | None) -> list[BaseMessage]:
        """Return all that goes ahead of the rounds that are kept."""
        replaced = flatten(self.rounds[: self.start(summary)])
        if not (summary and replaced):
            return self.opening
        return [
            *self.opening,
            HumanMessage(f"{_PREFACE}\n\n{summary.text}"),
            *(message for message in replaced if message.id in summary.pinned),
            *updates_in_force(replaced, appends=self.appends),
        ]

    def messages(self, summary: Summary | None) -> list[BaseMessage]:
        return self.head(summary) + flatten(self.rounds[self.start(summary) :])
