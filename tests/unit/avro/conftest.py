import pytest

from tests.registry import StandInRegistry


@pytest.fixture
def registry():
    with StandInRegistry() as running:
        yield running


@pytest.fixture(params=[1, 10**9], ids=["batch", "fastavro"])
def batch_from(request):
    return request.param
