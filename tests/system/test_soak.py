import pytest

from tests.soak import run_soak
from tests.support.deployment import BACKENDS


@pytest.mark.parametrize("backend", BACKENDS)
def test_soak_random_faults_lose_no_study(tmp_path, backend):
    assert run_soak(tmp_path, backend, studies=30, faults=10, seed=2) == []
