"""When a failed request is sent again."""

from itertools import pairwise

import httpx
import pytest

from langchain_deepseek_messages.errors import InvalidRequestError, ServerError
from tests.admission.service import Service

pytestmark = pytest.mark.usefixtures("clock")


def gaps(service):
    return [later - earlier for earlier, later in pairwise(service.arrivals)]


async def test_the_wait_doubles_up_to_eight_seconds():
    service = Service(fault=lambda now: httpx.Response(503))
    with pytest.raises(ServerError):
        await service.model(max_retries=7).ainvoke("Go")
    for gap, longest in zip(gaps(service), [0.5, 1, 2, 4, 8, 8, 8], strict=True):
        assert longest / 2 <= gap <= longest + 0.1


@pytest.mark.parametrize(("asked", "waited"), [("3", 3), ("0", 0), ("86400", 60)])
async def test_retry_after_is_obeyed_up_to_a_minute(asked, waited):
    busy = httpx.Response(503, headers={"retry-after": asked})
    service = Service(fault=lambda now: busy if len(service.arrivals) == 1 else None)
    await service.model().ainvoke("Go")
    assert gaps(service) == [pytest.approx(waited, abs=0.1)]


async def test_a_refusal_is_not_sent_again():
    service = Service(fault=lambda now: httpx.Response(400))
    with pytest.raises(InvalidRequestError):
        await service.model().ainvoke("Go")
    assert len(service.arrivals) == 1
