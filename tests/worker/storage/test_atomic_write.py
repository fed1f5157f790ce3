import pytest

from worker.storage.atomic_write import write_atomically


def test_write_atomically_existing_file_is_replaced_and_keeps_mode(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")
    path.chmod(0o640)
    with write_atomically(path) as temporary_path:
        temporary_path.write_text("new")
        assert path.read_text() == "old"
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o640)
    assert list(tmp_path.iterdir()) == [path]


def test_write_atomically_error_leaves_no_directory(tmp_path):
    with pytest.raises(ZeroDivisionError), write_atomically(tmp_path / "bundle") as temporary_path:
        temporary_path.mkdir()
        (temporary_path / "weights").touch()
        raise ZeroDivisionError
    assert list(tmp_path.iterdir()) == []
