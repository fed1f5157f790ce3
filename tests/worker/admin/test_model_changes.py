from dataclasses import replace

import pytest

from db.audit.key_store import AuditKeyError
from models.bundle import ModelBundle
from models.errors import JobHeldError
from tests.support.audit import insert_audit_records, list_audit_records, open_node
from tests.support.requirements import find_free_port
from worker.admin.diagnostics import CheckStatus, run_diagnostics
from worker.admin.models import activate_model, add_model
from worker.analyses.registry import ANALYSES
from worker.config.routing import compute_config_digest


@pytest.fixture
def bundle_directory(tmp_path, monkeypatch):
    """A bundle of a registered analysis that ships none."""
    vessels = ANALYSES["vessels"]
    monkeypatch.setitem(ANALYSES, "vessels", replace(vessels, shipped_directory=None))
    return vessels.shipped_directory


def get_model_check(node):
    return next(check for check in run_diagnostics(node.settings) if check.name == "vessels model")


def test_activate_model_no_shipped_bundle_becomes_first_active(tmp_path, bundle_directory):
    node = open_node(tmp_path, port=find_free_port())
    with pytest.raises(JobHeldError, match="no vessels model"):
        node.models.get_active_card("vessels")
    check = get_model_check(node)
    assert (check.status, "none is active" in check.detail) == (CheckStatus.WARNING, True)
    digest = compute_config_digest(node.settings, node.models)

    card = activate_model(node, add_model(node, bundle_directory, "ann"), "ann")
    assert node.models.get_active_card("vessels") == card == ModelBundle.load(bundle_directory).card
    assert get_model_check(node).status is CheckStatus.OK
    assert compute_config_digest(node.settings, node.models) != digest
    actions = [record.action for record in list_audit_records(node.database)]
    assert actions == ["add-model", "activate-model"]


def test_add_model_audit_record_fails_adds_nothing(tmp_path, bundle_directory):
    insert_audit_records(open_node(tmp_path).database, 1)
    (tmp_path / "audit" / "key").unlink()
    with pytest.raises(AuditKeyError):
        add_model(open_node(tmp_path), bundle_directory, "ann")
    assert list((tmp_path / "models").iterdir()) == []
