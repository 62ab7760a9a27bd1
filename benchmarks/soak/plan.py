"""What happens to each call. Client and server both derive it from the seed."""

import random
from dataclasses import dataclass

from ..frames import expected_text

MAX_RETRIES = 2
TOKENS = 40
BEFORE_CONTENT = ("429", "503", "hang up")
MIDWAY = ("reset", "cut", "early end", "error event")
STALLS = ("silence", "keep-alives")


@dataclass(frozen=True)
class Plan:
    number: int
    kind: str  # of the reply: text or call
    streams: bool
    faults: tuple[str, ...]  # one for each attempt, until they run out
    leaves: float | None  # how soon the caller cancels, from 0 to 1

    @property
    def mark(self):
        """Takes the place of one word of the reply, so that no two calls have the same answer."""
        return f"#{self.number}"

    @property
    def answer(self):
        return expected_text(TOKENS).replace("cat", self.mark)

    @property
    def stalls(self):
        return any(fault in STALLS for fault in self.faults)

    @property
    def may_fail(self):
        """A stream cannot be repeated once it has shown content, and a short time-out can recur."""
        is_shown = self.streams and any(fault in MIDWAY for fault in self.faults)
        return is_shown or self.stalls or len(self.faults) > MAX_RETRIES


def plan_for(seed, number):
    dice = random.Random(f"{seed}/{number}")
    return Plan(
        number,
        kind=dice.choice(["text", "call"]),
        streams=dice.random() < 0.5,
        faults=tuple(
            dice.choices(BEFORE_CONTENT + MIDWAY + STALLS, k=dice.choice([0, 1, 1, 2, 3]))
        ),
        leaves=dice.random() if dice.random() < 0.1 else None,
    )
