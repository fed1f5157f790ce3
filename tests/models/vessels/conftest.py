import pytest

from models.bundle import ModelBundle
from models.vessels.model import VesselModel
from models.vessels.simulator import simulate_photograph


@pytest.fixture(scope="session")
def shipped():
    return ModelBundle.load_shipped("vessels")


@pytest.fixture(scope="session")
def model(shipped):
    return VesselModel(shipped)


@pytest.fixture(scope="session")
def simulated():
    return simulate_photograph(1)
