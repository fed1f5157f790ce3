"""The demo works from an installation that is outside the checkout and has no torch."""

import os
import re
import shutil
import subprocess

import pytest

from tests.support.node_process import ROOT
from tests.support.requirements import require_executable, require_module

UV = ROOT / ".cache" / "uv" / "bin" / "uv"


def run_command(*command, **options):
    completed = subprocess.run(command, capture_output=True, text=True, **options)
    assert completed.returncode == 0, completed.stdout + completed.stderr
    return completed.stdout


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    require_module("mypy")  # this needs a package index, as the developer's extra does
    directory = tmp_path_factory.mktemp("environment")
    yield directory
    shutil.rmtree(directory)


def build_wheel(directory):
    run_command(UV, "build", "--wheel", "--out-dir", directory, ROOT)
    return next(directory.glob("*.whl"))


def get_git_url(_):
    require_executable("git")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [build_wheel, get_git_url])
def test_demo_installed_from_source_prints_results(environment, tmp_path, source):
    directories = {"UV_TOOL_DIR": str(environment), "UV_TOOL_BIN_DIR": str(environment / "bin")}
    install = [UV, "tool", "install", "--force", "--python", "3.14", "--excludes", "-"]
    options = ["--constraints", ROOT / "constraints.txt", source(tmp_path)]
    run_command(*install, *options, input="pyjpegls", cwd=tmp_path, env=os.environ | directories)
    packages = run_command(UV, "pip", "list", "--python", environment / "dermnode")
    assert "highdicom" in packages
    assert not re.search("torch|pyjpegls", packages)

    (tmp_path / "worker.py").write_text("raise SystemExit('this must not be imported')")
    minimal_environment = {"PATH": os.defpath, "HOME": str(tmp_path), "LANG": "C.UTF-8"}
    output = run_command(
        environment / "bin" / "dermnode", "demo", cwd=tmp_path, env=minimal_environment
    )
    assert len(re.findall(r"(?im)^.*depth.*\d µm.*\d µm", output)) == 3
    assert "mm²" in output
    assert "chain intact" in output
