"""Input above a limit is refused, and input below it needs bounded memory (RLIMIT_DATA)."""

import resource
import shutil
import subprocess
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest
from pydicom import dcmread, uid
from pydicom.encaps import encapsulate
from pynetdicom import AE
from pynetdicom.sop_class import Verification

from dicom_node.conversion.converter import write_stack
from models.strata.simulator import simulate_stack
from tests.support.deployment import BACKENDS, Deployment
from tests.support.dicom_peers import run_dcmtk
from tests.support.requirements import require_executable, skip_or_fail
from tests.support.servers import wait_until
from tests.support.study_factories import (
    edit_files,
    make_phantom_identity,
    write_photograph_study,
    write_stack_study,
)

MEMORY_LIMITS_MB = {"receiver": 400, "delivery": 400, "worker": 2000}
LIMITS = {"instance_mb": 3, "frames": 100, "associations": 3, "task_s": 5, "attempts": 1}


def limit_memory(deployment):
    for role, megabytes in MEMORY_LIMITS_MB.items():
        for pid in deployment.list_pids(role):
            resource.prlimit(pid, resource.RLIMIT_DATA, (megabytes << 20,) * 2)


@pytest.fixture(scope="module", params=BACKENDS)
def limited_deployment(request, tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("limited"), request.param, limits=LIMITS) as deployment:
        limit_memory(deployment)
        yield deployment


def declare_size(paths, **attributes):
    """Set `attributes` in the first file, and replace its pixels by a few compressed bytes."""
    dataset = dcmread(paths[0])
    dataset.file_meta.TransferSyntaxUID = uid.RLELossless
    dataset.update(attributes)
    dataset.PixelData = encapsulate([bytes(66)] * attributes.get("NumberOfFrames", 1))
    dataset.save_as(paths[0], enforce_file_format=True)
    return paths[:1]


@pytest.mark.parametrize(
    ("change", "attributes", "cause"),
    [
        (edit_files, {"Rows": 1536, "PixelData": bytes(1536 * 1024 * 3)}, "3,000,000 bytes"),
        (declare_size, {"Rows": 60000, "Columns": 60000}, "3,600,000,000 pixels"),
        (declare_size, {"NumberOfFrames": 101}, "101 frames"),
    ],
    ids=["size", "pixels", "frames"],
)
def test_c_store_above_limit_is_refused_with_cause(limited_deployment, change, attributes, cause):
    too_large = change(
        write_photograph_study(limited_deployment.input_directory, "LARGE"), **attributes
    )
    (result,) = limited_deployment.node.send(too_large, check=False)
    assert "A700" in result.reason
    assert cause in limited_deployment.node.list_records("refuse")[-1].detail
    assert not limited_deployment.list_jobs("LARGE")
    assert not list(limited_deployment.node.state.data_directory.spool_directory.iterdir())


def test_analysis_decompression_bomb_is_declined(limited_deployment):
    limited_deployment.node.send(
        declare_size(
            write_photograph_study(limited_deployment.input_directory, "BOMB"),
            Rows=10000,
            Columns=10000,
        )
    )
    job = limited_deployment.wait_until_delivered("BOMB")
    assert job["state"] == "declined"
    assert "100,000,000 pixels" in job["reason"]


def test_association_above_limit_is_rejected_as_transient(limited_deployment):
    ae, photograph = AE(), write_photograph_study(limited_deployment.input_directory, "LATER")
    ae.add_requested_context(Verification)
    with ExitStack() as associations:
        for _ in range(LIMITS["associations"]):
            association = ae.associate("127.0.0.1", limited_deployment.node.peer.port)
            assert association.is_established
            associations.callback(association.release)
        (result,) = limited_deployment.node.send(photograph, check=False)
    assert result.disposition == "retry"
    wait_until(
        lambda: limited_deployment.node.send(photograph, check=False)[0].disposition == "sent"
    )
    assert limited_deployment.wait_until_delivered("LATER")["state"] == "done"


def test_analysis_above_task_timeout_fails(limited_deployment):
    with limited_deployment.stall_analysis(
        write_stack_study(limited_deployment.input_directory, "ENDLESS")
    ):
        job = limited_deployment.wait_for_job("ENDLESS", lambda job: job["state"] == "failed")
    assert "longer than the limit of 5 s" in job["reason"]
    limited_deployment.node.send(write_photograph_study(limited_deployment.input_directory, "NEXT"))
    assert limited_deployment.wait_until_delivered("NEXT")["state"] == "done"


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = [require_executable("mount"), "-t", "tmpfs", "-o", "size=40m", "tmpfs", disk]
    if subprocess.run(mount, capture_output=True).returncode:
        skip_or_fail("permission to mount a small file system")
    yield disk
    subprocess.run([require_executable("umount"), "--lazy", disk], check=True)


@pytest.mark.parametrize("backend", BACKENDS)
def test_c_store_full_disk_is_refused_and_recovers(tmp_path, small_disk, backend):
    settings = {"data_dir": small_disk / "data", "limits": {"free_disk_mb": 1}}
    with Deployment(tmp_path, backend, **settings) as deployment:
        limit_memory(deployment)
        photograph, filler = (
            write_photograph_study(deployment.input_directory, "FULL"),
            small_disk / "filler",
        )
        for free_bytes, cause in ((1_500_000, "No space left"), (800_000, "of disk are free")):
            filler.unlink(missing_ok=True)
            filler.write_bytes(bytes(shutil.disk_usage(small_disk).free - free_bytes))
            (result,) = deployment.node.send(photograph, check=False)
            assert "A700" in result.reason
            assert cause in deployment.node.list_records("refuse")[-1].detail
            assert not deployment.find_orphaned_files()
        filler.unlink()
        deployment.node.send(photograph)
        deployment.assert_pacs_has(deployment.wait_until_delivered("FULL"))


def test_analysis_600_mb_mosaic_stays_within_memory_limit(tmp_path):
    require_executable("dcmsend")
    small = simulate_stack(1, sections=1, pixel_um=0.47, start_um=40.0).stack
    mosaic = replace(small, sections=(np.tile(small.sections[0], (25, 25)),))
    with Deployment(tmp_path) as deployment:
        limit_memory(deployment)
        (path,) = write_stack(mosaic, make_phantom_identity("MOSAIC"), deployment.input_directory)
        assert path.stat().st_size > 600e6
        assert run_dcmtk("dcmsend", deployment.node.peer, path).returncode == 0
        job = deployment.wait_until_delivered("MOSAIC")
        assert (job["state"], job["attempts"]) == ("done", 0)
    shutil.rmtree(tmp_path)
