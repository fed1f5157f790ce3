from pathlib import Path

import pytest

from db.audit import query
from db.audit.events import Action
from models.bundle import Evaluation, ModelBundle
from worker.analyses.registry import find_unmet_criterion
from worker.node import Node

ERROR_METRIC = "mean_interface_error_um"


def build_evaluated_bundle(images="real", subjects=5, figures=None, **card):
    """The shipped strata model under another card."""
    shipped = ModelBundle.load_shipped("strata")
    figures = {ERROR_METRIC: 10.0} if figures is None else figures
    card["evaluation"] = Evaluation(
        description="", images=images, subjects=subjects, samples=9, figures=figures
    )
    return ModelBundle.create(
        shipped.card.model_copy(update=card), shipped.weights, shipped.weights_file
    )


def get_active_model(dermnode):
    rows = dermnode("models", "list", "--json").json
    (row,) = (row for row in rows if (row["kind"], row["state"]) == ("strata", "active"))
    return row["name"], row["measures"]


@pytest.mark.parametrize(
    ("changes", "expected_criterion"),
    [
        ({"images": "simulated"}, "not been evaluated on real stacks"),
        ({"subjects": 4}, "5 held-out subjects, and has 4"),
        ({"figures": {ERROR_METRIC: 10.1}}, "10.1 um, above 10 um"),
        ({"figures": {ERROR_METRIC: float("nan")}}, "above 10 um"),
        ({"figures": {}}, "no interface error"),
    ],
)
def test_find_unmet_criterion_insufficient_evaluation_names_the_criterion(
    changes, expected_criterion
):
    assert find_unmet_criterion(build_evaluated_bundle().card) is None
    assert expected_criterion in find_unmet_criterion(build_evaluated_bundle(**changes).card)


def test_models_read_only_commands_create_no_data_directory(dermnode):
    name, measures = get_active_model(dermnode)
    assert measures == "phantoms only"
    assert "only phantoms" in dermnode("models", "show", name).out
    for absent in ("absent", ModelBundle.load_shipped("strata").card.sha256[:2]):
        assert "no model matches" in dermnode("models", "activate", absent).err
    assert not list(Path().iterdir())


def test_models_add_and_activate_write_audit_records(dermnode):
    shipped = get_active_model(dermnode)
    build_evaluated_bundle(name="my-model").save(Path("bundle"))
    dermnode("models", "add", "bundle")
    assert get_active_model(dermnode) == shipped
    assert "may measure patients" in dermnode("models", "activate", "my-model").out
    assert get_active_model(dermnode) == ("my-model", "patients")
    dermnode("models", "activate", shipped[0])
    assert get_active_model(dermnode) == shipped
    actions = [
        record.action
        for record in query.stream_records(Node.open_existing(None).database, query.AuditFilter())
    ]
    assert actions[-3:] == [Action.ADD_MODEL, Action.ACTIVATE_MODEL, Action.ACTIVATE_MODEL]


def test_models_add_same_weights_with_new_card_is_another_model(dermnode):
    for subjects in (4, 5):
        build_evaluated_bundle(name="my-model", subjects=subjects).save(Path(f"bundle{subjects}"))
        dermnode("models", "add", f"bundle{subjects}", "--activate")
    assert get_active_model(dermnode) == ("my-model", "patients")
    assert "several models match" in dermnode("models", "show", "my-model").err


@pytest.mark.parametrize(
    ("file", "change"),
    [
        ("weights.npz", lambda data: data[:-1]),
        ("card.json", lambda data: data.replace(b'"subjects": 4,', b'"subjects": 5,')),
    ],
)
def test_models_add_modified_bundle_refuses(dermnode, file, change):
    build_evaluated_bundle(subjects=4).save(Path("bundle"))
    Path("bundle", file).write_bytes(change(Path("bundle", file).read_bytes()))
    assert dermnode("models", "add", "bundle").failed
    assert not Path("dermnode-data").exists()
