"""Small simulated studies as DICOM files. Each is simulated once, and written many times."""

from functools import cache

from pydicom import dcmread

from dicom_node.conversion.converter import write_photograph, write_stack
from dicom_node.conversion.iod_builder import Identity
from models.strata.simulator import simulate_stack
from models.vessels.simulator import simulate_photograph


@cache
def simulate_small_stack(seed=1):
    return simulate_stack(seed, sections=24, size_px=250, pixel_um=2.0, step_um=5.0, start_um=0.0)


@cache
def simulate_small_photograph(seed=1):
    return simulate_photograph(seed)


def make_phantom_identity(patient_id):
    return Identity(patient_id, f"Phantom^{patient_id}", accession=patient_id[:16], phantom=True)


def write_stack_study(directory, patient_id="P1", seed=1, **changes):
    """Return the paths of 24 sections. `changes` are attributes to set; None removes one."""
    return edit_files(
        write_stack(simulate_small_stack(seed).stack, make_phantom_identity(patient_id), directory),
        **changes,
    )


def write_uncounted_stack_study(directory, patient_id="P1", seed=1):
    return write_stack_study(directory, patient_id, seed, ImagesInAcquisition=None)


def write_photograph_study(directory, patient_id="P2", seed=1, **changes):
    """Return a list with the path of one photograph. `changes` is as for a stack."""
    simulated = simulate_small_photograph(seed)
    path = write_photograph(
        simulated.rgb, simulated.pixel_um, make_phantom_identity(patient_id), directory
    )
    return edit_files([path], **changes)


def edit_files(paths, **changes):
    for path in paths if changes else ():
        dataset = dcmread(path)
        for keyword, value in changes.items():
            if value is None:
                dataset.pop(keyword, None)
            else:
                setattr(dataset, keyword, value)
        dataset.save_as(path, enforce_file_format=True)
    return paths
