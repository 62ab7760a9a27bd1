import pytest

from tests.support import ROUTES


@pytest.fixture(params=ROUTES)
def route(request):
    return ROUTES[request.param]


@pytest.fixture(params=[None, "v1"], ids=["default", "v1"])
def output_version(request):
    return request.param
