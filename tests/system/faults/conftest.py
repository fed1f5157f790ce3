import pytest

from tests.support.deployment import BACKENDS, Deployment


@pytest.fixture(scope="package", params=BACKENDS)
def shared_deployment(request, tmp_path_factory):
    """Tests use their own patients, and leave every process running."""
    settings = {"workers": 2, "limits": {"attempts": 2}, "timing": {"lease_s": 6}}
    with Deployment(tmp_path_factory.mktemp("deployment"), request.param, **settings) as deployment:
        yield deployment


@pytest.fixture
def deployment(shared_deployment):
    if shared_deployment.node.process.poll() is not None:  # stopped by a test that failed
        shared_deployment.node.start()
    log_offset = len(shared_deployment.node.log)
    yield shared_deployment
    print(shared_deployment.node.log[log_offset:])
    assert not shared_deployment.find_audit_violations()
