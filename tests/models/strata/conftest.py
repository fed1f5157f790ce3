import pytest

from models.bundle import ModelBundle
from models.strata.model import StrataModel


@pytest.fixture(scope="session")
def model():
    return StrataModel(ModelBundle.load_shipped("strata"))
