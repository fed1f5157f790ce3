"""pynetdicom's private names exist, and only dicom_node/net/_pynetdicom uses them."""

import ast
from pathlib import Path

import pynetdicom
import pytest

ROOT = Path(__file__).parents[3]
ADAPTER_DIRECTORY = ROOT / "dicom_node" / "net" / "_pynetdicom"
PRIVATE_NAMES = {
    "_accepted_cx": "association.py",
    "_c_store_scp": "association.py",
    "_handle_no_response": "association.py",
    "_is_paused": "association.py",
    "_sent_abort": "association.py",
    "_serve_request": "association.py",
    "_context_id": "dimse_primitives.py",
    "_idle_timer": "dul.py",
    "_is_transport_event": "dul.py",
    "_process_recv_primitive": "dul.py",
    "_read_pdu_data": "dul.py",
    "_run_loop_delay": "dul.py",
}
LIBRARY_DIRECTORY = Path(pynetdicom.__file__).parent


def walk_files(paths):
    return [node for path in paths for node in ast.walk(ast.parse(path.read_bytes()))]


def list_defined_names(nodes):
    """Return the private functions, attributes and variables that `nodes` define."""
    names = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    for node in nodes:
        if isinstance(getattr(node, "ctx", None), ast.Store):
            names.add(getattr(node, "attr", getattr(node, "id", "")))
    return {name for name in names if name.startswith("_") and not name.endswith("_")}


@pytest.mark.parametrize(("name", "file_name"), PRIVATE_NAMES.items())
def test_private_name_installed_pynetdicom_defines_it(name, file_name):
    assert name in list_defined_names(walk_files([LIBRARY_DIRECTORY / file_name]))


def test_private_names_adapter_uses_exactly_those_listed():
    nodes = walk_files(ADAPTER_DIRECTORY.glob("*.py"))
    used = list_defined_names(nodes) | {n.attr for n in nodes if isinstance(n, ast.Attribute)}
    library_paths = [LIBRARY_DIRECTORY / name for name in {*PRIVATE_NAMES.values(), "dimse.py"}]
    assert used & list_defined_names(walk_files(library_paths)) == set(PRIVATE_NAMES)


def test_private_names_outside_adapter_are_unused():
    paths = [
        path
        for package in ("dicom_node", "worker", "db", "models")
        for path in (ROOT / package).rglob("*.py")
        if path.parent != ADAPTER_DIRECTORY
    ]
    nodes = walk_files(paths)
    assert not {node.attr for node in nodes if isinstance(node, ast.Attribute)} & set(PRIVATE_NAMES)
    imported = [
        f"{node.module}.{alias.name}"
        for node in nodes
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
    ]
    assert [name for name in imported if name.startswith("pynetdicom") and "._" in name] == []
