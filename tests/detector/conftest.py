import pytest

from facedet_fast.detector import Detector
from facedet_fast.reports.sample import sample_photograph


@pytest.fixture(scope="session")
def detector():
    return Detector()


@pytest.fixture
def portrait():
    return sample_photograph()
