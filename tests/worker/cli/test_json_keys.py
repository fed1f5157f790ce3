"""The keys of `--json` output are released names."""

from pathlib import Path

from tests.support.file_factories import write_photograph_file
from worker.config.loader import load_settings
from worker.node import Node


def test_import_json_has_released_keys(dermnode):
    write_photograph_file(Path("a.jpg"))
    run = dermnode("import", "a.jpg", "b.jpg", "--patient-id", 1, "--out", "out", "--json")
    assert [list(row) for row in run.json] == [
        ["input", "state", "study_uid", "series_uid", "instances"],
        ["input", "state", "reason"],
    ]


def test_models_list_json_has_released_keys(dermnode):
    expected = ["hash", "kind", "name", "version", "state", "evaluated_on", "measures"]
    assert list(dermnode("models", "list", "--json").json[0]) == expected


def test_doctor_json_has_released_keys(dermnode):
    Path("dermnode.toml").write_text("port = 'none'")
    assert list(dermnode("doctor", "--json").json[0]) == ["name", "grade", "detail"]


def test_backup_and_audit_json_has_released_keys(dermnode):
    Node.open(load_settings(None))
    expected_keys = {
        "backup create copy": ["records", "files", "copied", "has_key", "lost", "recoverable"],
        "backup verify copy": ["made_at", "records", "files", "faults"],
        "audit verify": ["intact", "first", "last", "mac", "faults", "notes"],
    }
    for command, expected in expected_keys.items():
        assert list(dermnode(*command.split(), "--json").json) == expected
