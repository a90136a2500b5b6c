import pytest

from facedet_fast.detector import Detector
from facedet_fast.reports.sample import sample_photograph


@pytest.fixture(scope="session", params=["single-stage", "window"])
def weights(request):
    return request.param


@pytest.fixture(scope="session")
def detector(weights):
    return Detector(weights)


@pytest.fixture
def portrait():
    return sample_photograph()
