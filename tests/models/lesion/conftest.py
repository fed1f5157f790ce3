import pytest

from models.bundle import ModelBundle
from models.lesion import ANALYSIS_NAME


@pytest.fixture(scope="session")
def shipped_bundle():
    return ModelBundle.load_shipped(ANALYSIS_NAME)
