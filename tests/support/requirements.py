"""The executables, packages, data and ports that tests require."""

import importlib
import itertools
import os
import shutil
import socket
from contextlib import suppress
from pathlib import Path

import pytest

DATA = Path(os.environ.get("SKIN_TEST_DATA", Path(__file__).parents[3] / "shared" / "data"))
# pynetdicom installs its own storescp, storescu and echoscu beside Python; the peers are DCMTK's.
SYSTEM_PATH = os.pathsep.join(
    ["/usr/bin", "/usr/sbin", "/usr/local/bin", "/opt/homebrew/bin"]
    + [str(path) for path in sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)]
)


def skip_or_fail(requirement):
    """Skip the test, or fail it if REQUIRE_PEERS is set."""
    if os.environ.get("REQUIRE_PEERS"):
        pytest.fail(f"{requirement} is not installed")
    pytest.skip(f"{requirement} is not installed")


def require_executable(name):
    return shutil.which(name, path=SYSTEM_PATH) or skip_or_fail(name)


def require_module(name):
    """Import and return an optional package, such as torch or playwright."""
    try:
        return importlib.import_module(name)
    except ImportError:
        skip_or_fail(name)


def require_real_data(relative_path):
    if not (DATA / relative_path).exists():
        pytest.skip(f"no {relative_path} in SKIN_TEST_DATA")
    return DATA / relative_path


# Below the ephemeral range, so that no client socket takes the port of a stopped server.
_PORT_RANGE_INDEX = int(os.environ.get("PYTEST_XDIST_WORKER", f"gw{os.getpid()}")[2:]) % 10
_PORTS = itertools.cycle(
    range(12_000 + _PORT_RANGE_INDEX * 2000, 14_000 + _PORT_RANGE_INDEX * 2000)
)


def find_free_port():
    while True:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port := next(_PORTS)))
            return port
