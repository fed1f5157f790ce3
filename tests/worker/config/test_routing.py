from types import SimpleNamespace

import pytest

from dicom_node.series.sources import FallbackSpacing, SpacingOrigin
from models.modality import ImagingModality
from worker.config.routing import route_input
from worker.config.schema import Settings

SETTINGS = Settings(
    destinations=[{"address": "PACS@host:1"}, {"address": "LAB@host:2", "research": True}],
    senders=[
        {"ae_title": "SCOPE", "address": "10.0.0.0/24", "device": True, "destinations": ["LAB"]}
    ],
    rules=[
        {"description": "*overview*", "analyse": "ignore"},
        {"manufacturer": "acme*", "analyse": "rcm", "step_um": 3, "destinations": ["PACS"]},
        {"step_um": 5, "pixel_um": 0.5},
    ],
)


def route_attributes(**attributes):
    defaults = dict.fromkeys(("manufacturer", "model_name", "description", "called_ae_title"), "")
    values = defaults | {"sender": "OTHER@10.0.0.1", "declared_modality": None} | attributes
    return route_input(SETTINGS, SimpleNamespace(**values))


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({}, None),
        ({"manufacturer": "ACME Optics"}, ImagingModality.RCM),
        (
            {"manufacturer": "ACME Optics", "called_ae_title": "DERMNODE_DMS"},
            ImagingModality.DERMOSCOPY,
        ),
        ({"declared_modality": "rcm", "called_ae_title": "DERMNODE_DMS"}, ImagingModality.RCM),
    ],
)
def test_route_input_modality_prefers_class_then_called_title_then_rule(attributes, expected):
    assert route_attributes(**attributes).modality is expected


def test_route_input_several_rules_first_value_wins():
    routing = route_attributes(manufacturer="Acme")
    assert (routing.step_um, routing.pixel_um, routing.job_keys) == (
        3,
        0.5,
        [("strata", "clinical")],
    )
    assert routing.fallback_spacing == FallbackSpacing(0.5, 3, SpacingOrigin.SETTINGS)


def test_route_input_ignoring_rule_gives_no_job():
    assert (
        route_attributes(description="Lesion Overview", declared_modality="dermoscopy").job_keys
        == []
    )


@pytest.mark.parametrize(
    ("sender", "purposes"),
    [
        ("SCOPE@10.0.0.9", ["research"]),
        ("SCOPE@::ffff:10.0.0.9", ["research"]),
        ("SCOPE@10.0.1.9", ["clinical", "research"]),
    ],
)
def test_route_input_sender_matches_on_title_and_address(sender, purposes):
    routing = route_attributes(sender=sender)
    assert routing.job_keys == [(None, purpose) for purpose in purposes]
    assert routing.from_device == (purposes == ["research"])


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"model": "VivaScope*"}, "`model` is now `manufacturer_model_name`"),
        ({"analyses": ["vesels"]}, "no analysis 'vesels'; use strata, lesion, vessels"),
        ({"analyses": []}, "at least 1 item"),
        ({"analyse": "rcm", "analyses": ["vessels"]}, "vessels needs dermoscopy images"),
    ],
)
def test_rule_invalid_key_or_analysis_is_rejected(rule, message):
    with pytest.raises(ValueError, match=message):
        Settings(rules=[rule])
