"""The shipped model, on stacks that it has not seen."""

import io
import subprocess
import sys
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from skimage import data

from models.bundle import ModelBundle
from models.errors import InputDeclinedError, InvalidBundleError
from models.images import Stack
from models.strata import resampling
from models.strata.features import encoder
from models.strata.findings import DepthOrigin, Estimator, MissingReason
from models.strata.model import StrataModel
from models.strata.simulator import Device
from models.strata.stratum import Stratum
from tests.models.strata.phantoms import (
    get_depth_values,
    replace_sections,
    select_sections,
    simulate_phantom,
)


@pytest.fixture(scope="module")
def stack():
    """Begins above the skin."""
    return select_sections(simulate_phantom(1, start_um=-10.0).stack, range(20))


@pytest.fixture(scope="module")
def baseline(model, stack):
    return model.analyse(stack)


def get_remarks(finding):
    return {
        measurement.key: measurement.remark
        for measurement in finding.measurements
        if measurement.value is None
    }


def generate_noise(seed):
    return np.random.default_rng(seed).integers(0, 256, (250, 250), np.uint8)


def test_analyse_simulated_stacks_gives_ordered_depths_near_ground_truth(model):
    errors = []
    for simulated in map(simulate_phantom, range(1, 7)):
        finding = model.analyse(select_sections(simulated.stack, range(20)))
        assert (np.diff(finding.labels.ravel().astype(int)) >= 0).all()
        assert finding.probabilities.sum(axis=1) == pytest.approx(1, abs=1e-5)
        for depth in finding.measurements[:3]:
            assert depth.interval[0] <= depth.value <= depth.interval[1]
        errors += list(
            np.subtract(get_depth_values(finding), simulated.get_true_depths_um(finding.origin))
        )
    assert np.abs(errors).mean() < 4


def test_analyse_surface_seen_is_origin(baseline):
    assert baseline.origin is DepthOrigin.SURFACE
    assert baseline.labels[0] == 0
    ve, dej, pd, corneum, epidermis, junction = (
        measurement.value for measurement in baseline.measurements
    )
    assert [ve, dej, pd] == pytest.approx(
        simulate_phantom(1).get_true_depths_um(DepthOrigin.SURFACE), abs=5
    )
    assert (corneum, epidermis, junction) == (ve, dej - ve, pd - dej)
    assert [
        baseline.labels[measurement.section].item() for measurement in baseline.measurements[:3]
    ] == [2, 3, 4]


def test_analyse_start_in_corneum_gives_no_corneum_thickness(model, stack):
    finding = model.analyse(select_sections(stack, range(4, 20)))
    assert finding.origin is DepthOrigin.FIRST_SECTION
    assert get_remarks(finding) == {"sc_thickness_um": "skin surface not seen"}


def get_values(finding):
    return {measurement.key: measurement.value for measurement in finding.measurements}


def record_depths(stack, first_depth_um):
    depths_um = np.subtract(stack.depths_um, stack.depths_um[0]) + first_depth_um
    return replace(stack, depths_um=tuple(depths_um.tolist()), is_from_surface=True)


def test_analyse_depth_keys_differ_by_origin(model, stack, baseline):
    assert list(get_values(baseline))[:3] == ["ve_depth_um", "dej_depth_um", "pd_depth_um"]
    assert list(get_values(model.analyse(select_sections(stack, range(4, 20)))))[:3] == [
        "ve_depth_from_first_section_um",
        "dej_depth_from_first_section_um",
        "pd_depth_from_first_section_um",
    ]


def test_analyse_surface_not_seen_uses_recorded_depth(model, stack):
    cropped = select_sections(stack, range(4, 20))
    first_depth_um = round(stack.depths_um[4] - simulate_phantom(1, start_um=-10.0).surface_um)
    relative = model.analyse(cropped)
    finding = model.analyse(record_depths(cropped, first_depth_um))
    assert (finding.origin, finding.first_section_depth_um) == (DepthOrigin.SURFACE, first_depth_um)
    assert get_depth_values(finding) == pytest.approx(
        simulate_phantom(1).get_true_depths_um(DepthOrigin.SURFACE), abs=5
    )
    for absolute, unshifted in zip(finding.get_depths(), relative.get_depths(), strict=True):
        assert absolute.value == pytest.approx(unshifted.value + first_depth_um)
        assert absolute.interval == pytest.approx(np.add(unshifted.interval, first_depth_um))
    assert get_values(finding)["ve_thickness_um"] == get_values(relative)["ve_thickness_um"]
    assert "rely on the microscope's Image Acquisition Depth" in finding.notes[-1].text


def test_analyse_surface_seen_ignores_recorded_depth(model, stack, baseline):
    finding = model.analyse(record_depths(stack, 30))
    assert (finding.measurements, finding.first_section_depth_um) == (baseline.measurements, None)


def test_analyse_recorded_depth_contradicts_images_uses_first_section(model, stack):
    cropped = select_sections(stack, range(4, 20))
    finding = model.analyse(record_depths(cropped, -20))
    assert finding.measurements == model.analyse(cropped).measurements
    assert "was not used" in finding.notes[-1].text
    assert (
        model.analyse(record_depths(replace(cropped, sections=cropped.sections[::-1]), 10)).origin
        is DepthOrigin.FIRST_SECTION
    )


def test_analyse_interfaces_outside_stack_have_no_value(model, stack):
    finding = model.analyse(select_sections(stack, range(9, 15)))
    assert finding.missing_reasons == (MissingReason.ABOVE_STACK, None, MissingReason.NOT_REACHED)
    assert get_remarks(finding) == {
        "ve_depth_from_first_section_um": "above the first section",
        "pd_depth_from_first_section_um": "not reached",
        "sc_thickness_um": "skin surface not seen",
        "ve_thickness_um": "begins above the first section",
        "dej_thickness_um": "its end was not reached",
    }


def test_analyse_uneven_steps_gives_similar_depths(model, stack, baseline):
    finding = model.analyse(select_sections(stack, [n for n in range(20) if n % 5 != 4]))
    assert get_depth_values(finding) == pytest.approx(get_depth_values(baseline), abs=5)


def test_analyse_interface_in_gap_has_no_value(model, stack, baseline):
    finding = model.analyse(select_sections(stack, [*range(10), *range(14, 20)]))
    assert get_depth_values(finding)[1] is None
    assert get_remarks(finding)["dej_depth_um"] == "where sections are missing"
    assert get_depth_values(finding)[0] == pytest.approx(get_depth_values(baseline)[0], abs=5)


def test_analyse_deepest_first_gives_same_depths(model, stack, baseline):
    finding = model.analyse(replace(stack, sections=stack.sections[::-1]))
    assert get_depth_values(finding) == get_depth_values(baseline)
    assert np.array_equal(finding.labels[::-1], baseline.labels)
    assert finding.measurements[0].section == 19 - baseline.measurements[0].section
    assert "deepest first" in finding.notes[-1].text
    assert np.array_equal(
        model.render_summary(stack, finding, [])[:400],
        model.render_summary(stack, baseline, [])[:400],
    )


@pytest.mark.parametrize("gain", [16, 257])
def test_analyse_sixteen_bits_gives_same_depths(model, stack, baseline, gain):
    sections = [section.astype(np.uint16) * gain for section in stack.sections]
    assert get_depth_values(
        model.analyse(replace(stack, sections=sections, max_value=65535))
    ) == get_depth_values(baseline)


@pytest.mark.parametrize(("size_px", "pixel_um"), [(600, 0.5), (400, 0.9)])
def test_analyse_other_spacing_gives_depths_near_ground_truth(model, size_px, pixel_um):
    simulated = simulate_phantom(3, size_px=size_px, pixel_um=pixel_um, step_um=7.0, sections=15)
    finding = model.analyse(simulated.stack)
    assert get_depth_values(finding) == pytest.approx(
        simulated.get_true_depths_um(finding.origin), abs=7
    )


def test_analyse_paper_estimator_counts_sections(model, stack):
    finding = model.analyse(stack, estimator=Estimator.PAPER)
    assert finding.origin is DepthOrigin.FIRST_SECTION
    assert np.array_equal(finding.labels.ravel(), finding.probabilities.argmax(axis=1) + 1)
    assert get_depth_values(finding) == [5 * (finding.labels <= n).sum() for n in (1, 2, 3)]
    assert not any(measurement.interval for measurement in finding.measurements)


def test_analyse_three_threads_gives_same_result_and_decodes_once(stack, baseline):
    read_counts = Counter()

    class CountingList(list):
        def __getitem__(self, index):
            read_counts[index] += 1
            return super().__getitem__(index)

    model = StrataModel(ModelBundle.load_shipped("strata"), threads=3)
    counting_stack = replace(stack, sections=CountingList(stack.sections))
    finding = model.analyse(counting_stack)
    model.render_summary(counting_stack, finding, [])
    assert finding.measurements == baseline.measurements
    assert read_counts == Counter(range(20))


def test_warm_up_any_section_layout_needs_no_further_compilation(model, stack):
    model.warm_up()
    kernels = (encoder._write_strips, encoder._traverse_tree, resampling._blend_rows)
    compiled = [len(kernel.signatures) for kernel in kernels]
    section = np.kron(stack.sections[9], np.ones((2, 2), np.uint8))
    frozen = np.frombuffer(section.tobytes(), np.uint8).reshape(section.shape)
    for variant in (section.T, frozen, section.astype(np.uint16)):
        model.analyse(Stack([variant], (0.0,), 1.0))
    assert [len(kernel.signatures) for kernel in kernels] == compiled


def test_analyse_single_section_gives_stratum_without_depths(model, stack):
    finding = model.analyse(select_sections(stack, [9]))
    assert finding.labels.tolist() == [[[Stratum.VIABLE_EPIDERMIS]]]
    assert (finding.origin, finding.measurements) == (None, ())


def test_analyse_mosaic_gives_stratum_for_each_tile(model, stack):
    corneum, epidermis, junction, dermis = (stack.sections[n] for n in (4, 9, 13, 19))
    frame = np.block([[corneum, epidermis, junction], [dermis, 0 * dermis, epidermis]])
    mosaic = Stack([frame], (0.0,), 2.0)
    finding = model.analyse(mosaic)
    assert finding.labels.tolist() == [[[1, 2, 3], [4, 0, 2]]]
    assert finding.measurements == ()
    assert "1 of 6 tiles is blank" in finding.notes[-1].text
    assert (model.render_summary(mosaic, finding, []) == Stratum(3).colour).all(axis=2).any()


def test_analyse_few_defective_sections_are_left_out(model, stack, baseline):
    defective = {
        0: np.zeros((250, 250), np.uint8),
        19: generate_noise(0),
        4: np.minimum(generate_noise(1), 25) * 10,
    }
    finding = model.analyse(replace_sections(stack, defective))
    assert tuple(note.text for note in finding.notes) == (
        "3 of 20 sections are blank or only noise or saturated, and left out.",
    )
    assert finding.labels.ravel()[[0, 4, 19]].tolist() == [0, 0, 0]
    assert get_depth_values(finding) == pytest.approx(get_depth_values(baseline), abs=5)


def load_photograph(_):
    return np.array(Image.fromarray(data.camera()).resize((250, 250)))


@pytest.mark.parametrize(
    ("section", "reason"),
    [
        (generate_noise, "only noise"),
        (lambda n: np.full((250, 250), 90, np.uint8), "blank"),
        (lambda n: np.minimum(simulate_phantom(1).stack.sections[n], 51) * 5, "saturated"),
        (load_photograph, "texture"),
    ],
)
@pytest.mark.parametrize("count", [1, 6])
def test_analyse_non_skin_is_declined(model, section, reason, count):
    with pytest.raises(InputDeclinedError, match=reason):
        model.analyse(Stack([section(n) for n in range(count)], tuple(range(count)), 2.0))


def test_analyse_heavy_motion_is_declined(model):
    with pytest.raises(InputDeclinedError, match="motion"):
        model.analyse(simulate_phantom(1, motion_um=40.0, sections=12).stack, research=True)


def test_analyse_strata_out_of_order_is_declined(model, stack):
    shuffled = replace_sections(stack, {16 + n: stack.sections[7 + n] for n in range(3)})
    with pytest.raises(InputDeclinedError, match="contradict"):
        model.analyse(shuffled, research=True)


def test_analyse_simulated_plaques_are_declined_unlike_normal_skin(model):
    def is_declined(seed, disrupted):
        try:
            model.analyse(simulate_phantom(seed, disrupted=disrupted).stack)
        except InputDeclinedError as reason:
            return "contradict" in str(reason)
        return False

    seeds = range(700000, 700008)
    assert not any(is_declined(seed, False) for seed in seeds)
    assert sum(is_declined(seed, True) for seed in seeds) >= 6


def test_analyse_legacy_bundle_gives_same_depths_and_checks_order(stack, baseline):
    shipped, file = ModelBundle.load_shipped("strata"), io.BytesIO()
    arrays = np.load(io.BytesIO(shipped.weights))
    np.savez(file, **{name: arrays[name] for name in arrays if "intrusions" not in name})
    calibration = shipped.card.parameters["calibration"] | {"checks_relapse": True}
    del calibration["intrusion_limits"]
    card = shipped.card.model_copy(update={"parameters": {"calibration": calibration}})
    model = StrataModel(ModelBundle.create(card, file.getvalue()))
    assert model.analyse(stack).measurements == baseline.measurements
    with pytest.raises(InputDeclinedError, match="contradict"):
        model.analyse(replace_sections(stack, {16 + n: stack.sections[7 + n] for n in range(3)}))


def test_analyse_other_device_is_measured_only_for_research(model):
    other = select_sections(simulate_phantom(1, device=Device.OTHER).stack, range(0, 20, 2))
    with pytest.raises(InputDeclinedError, match="texture"):
        model.analyse(other)
    assert model.analyse(select_sections(other, [4]), research=True).labels.size == 1


def test_analyse_research_gives_no_intervals(model, stack, baseline):
    finding = model.analyse(stack, research=True)
    assert finding.measurements == tuple(
        replace(measurement, interval=None) for measurement in baseline.measurements
    )


def test_analyse_strong_tilt_gives_note_and_no_intervals(model, baseline):
    finding = model.analyse(simulate_phantom(3, tilt_degrees=7.0).stack)
    assert "tilted" in finding.notes[0].text
    assert not any(measurement.interval for measurement in finding.measurements)
    assert baseline.notes == ()


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"pixel_um": 4.0}, "do not show cells"),
        ({"pixel_um": 0.5}, "125 x 125 um"),
        ({"depths_um": tuple(range(0, 400, 20))}, "20 um apart"),
        ({"depths_um": (0.0,) * 20}, "a depth of its own"),
    ],
)
def test_analyse_unsupported_geometry_is_declined_with_cause(model, stack, change, reason):
    with pytest.raises(InputDeclinedError, match=reason):
        model.analyse(replace(stack, **change))


def test_render_summary_interfaces_are_drawn_at_their_depths(model, stack, baseline):
    image = model.render_summary(stack, baseline, ["A caption."])
    column = image[:380, 400]
    rows = [np.flatnonzero((column == stratum.colour).all(axis=1))[0] for stratum in Stratum]
    assert np.diff(rows) / 3.4 == pytest.approx(np.diff([0, *get_depth_values(baseline)]), abs=0.5)


def test_strata_model_unreadable_weights_raises_invalid_bundle():
    with pytest.raises(InvalidBundleError, match="cannot be read"):
        StrataModel(ModelBundle.create(ModelBundle.load_shipped("strata").card, b"not an archive"))


def test_import_model_loads_no_training_library():
    code = "import sys, models.strata.model; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"sklearn", "skimage", "scipy.optimize", "models.strata.training"}.isdisjoint(modules)
