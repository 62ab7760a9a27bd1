"""What a host reports, or fails to report, cannot void a limit."""

import pytest

from langchain_deepseek_messages.errors import SpendLimitError
from langchain_deepseek_messages.spend import track_spend
from tests.support import end, replaying, start, text

NO_USAGE = {"type": "message_start", "message": {"id": "m1"}}
PROMPT = "All is well. " * 1000


def counts(reply):
    usage = reply.usage_metadata
    return usage["input_tokens"], usage["input_token_details"]["cache_read"], usage["output_tokens"]


@pytest.mark.parametrize(
    ("last", "expected"),
    [
        ({"input_tokens": 0, "cache_read_input_tokens": 0, "output_tokens": 9}, (1000, 900, 9)),
        ({"input_tokens": 100, "cache_read_input_tokens": 0, "output_tokens": 0}, (1000, 900, 1)),
        ({"input_tokens": 0, "cache_read_input_tokens": 1000}, (1000, 1000, 1)),
        ({"input_tokens": 5000}, (5900, 900, 1)),
    ],
    ids=["zeros", "some zeros", "tokens that moved", "a later count"],
)
def test_a_later_zero_erases_nothing(last, expected, route):
    first = start(input_tokens=100, cache_read_input_tokens=900, output_tokens=1)
    assert counts(route(replaying([first, *text(0, "Hi"), *end(**last)]), "Go")) == expected


@pytest.mark.parametrize("first", [NO_USAGE, start(input_tokens=0)])
@pytest.mark.parametrize("last", [{}, {"input_tokens": 0, "output_tokens": 0}])
def test_what_a_host_never_reports_is_billed_at_our_estimate(first, last):
    model = replaying([first, *text(0, "One two three"), *end(**last)])
    with track_spend(limit=1e-4) as spend:
        reply = model.invoke(PROMPT)
        with pytest.raises(SpendLimitError):
            model.invoke(PROMPT)
    used = spend.by_model["deepseek-flash"]
    assert used.input_tokens == model.get_num_tokens_from_messages([PROMPT])
    assert (used.output_tokens, used.cost) == (3, reply.response_metadata["cost"]["total"])
