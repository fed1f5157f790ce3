import os
import shutil
import sys
from pathlib import Path

import pytest

from dicom_node.library_configuration import configure_dicom_libraries
from tests.support.requirements import SYSTEM_PATH

pytest_plugins = ["tests.support.cli", "tests.support.servers", "tests.support.orthanc"]

SLOW_FILES = [
    Path(__file__).parent / name
    for name in (
        "system/test_retraining.py",
        "system/faults/test_processes.py",
        "system/faults/test_destinations.py",
        "system/faults/test_limits.py",
        "system/test_soak.py",
        "system/test_deploy.py",
        "system/test_roles.py",
        "system/faults/test_senders.py",
        "models/strata/training/test_train.py",
        "worker/batch/test_strata.py",
    )
]
"""These run whole nodes or train models, and are skipped where DCMTK is missing."""


def enable_bytecode_cache(directory):
    """Cache bytecode in `directory` if PYTHONDONTWRITEBYTECODE is set, as in many containers.

    Otherwise each of the hundreds of processes that tests start compiles every library again.
    """
    if os.environ.pop("PYTHONDONTWRITEBYTECODE", None):
        sys.pycache_prefix = os.environ.setdefault("PYTHONPYCACHEPREFIX", str(directory))
        sys.dont_write_bytecode = False


def pytest_configure(config):
    enable_bytecode_cache(config.rootpath / ".cache" / "bytecode")
    configure_dicom_libraries()
    # pytest-xdist would otherwise start the files with the most tests first.
    config.option.loadscopereorder = False


def pytest_collection_modifyitems(items):
    # System tests are the longest, so they start first. The sort is stable.
    items.sort(key=lambda item: not item.path.is_relative_to(Path(__file__).parent / "system"))
    if os.environ.get("REQUIRE_PEERS") or shutil.which("dcmsend", path=SYSTEM_PATH):
        return
    for item in items:
        if item.path in SLOW_FILES:
            item.add_marker(pytest.mark.skip("slow; runs where the peers are installed"))
