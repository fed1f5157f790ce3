"""Atomic and durable file writes, on POSIX and on Windows."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def write_atomically(path: Path, sync_parent: bool = True) -> Iterator[Path]:
    """Yield a hidden temporary path beside `path`, then sync it and rename it to `path`.

    The block creates a file there, or a directory if `path` does not exist. A replaced file's
    permissions are kept. If the block raises, `path` is unchanged. A caller that writes many files
    into one directory may pass `sync_parent=False` and call `sync_path` on it once.
    """
    temporary_path = path.with_name(f".{uuid.uuid4().hex}")
    try:
        yield temporary_path
        sync_tree(temporary_path)
        if path.exists():
            shutil.copymode(path, temporary_path)
        temporary_path.replace(path)
        if sync_parent:
            sync_path(path.parent)
    finally:
        delete_tree(temporary_path)


def sync_path(path: Path) -> None:
    """Flush a file's content, or a directory's entries, to disk."""
    is_windows = os.name == "nt"
    if is_windows and path.is_dir():
        return  # Windows cannot open a directory, and syncs only files that are open for writing
    descriptor = os.open(path, os.O_RDWR if is_windows else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_tree(root: Path) -> None:
    """Flush a file, or a directory and all of its contents, to disk."""
    for path in (*root.rglob("*"), root):
        sync_path(path)


def delete_tree(path: Path) -> None:
    """Delete a file, or as much of a directory as can be deleted. `path` need not exist."""
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
