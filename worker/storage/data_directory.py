"""The data directory: durable files, and pending markers that prevent orphans.

A file and its row cannot be committed together. So before a file is stored or its row removed, a
marker with its name is created in `pending/`; the sweeper later asks the database whether a row
references the file. A file without a marker is never deleted, whichever database is configured.
"""

import hashlib
import os
import posixpath
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from worker.storage.atomic_write import delete_tree, sync_path

UNCLAIMED_DIRECTORY = "unclaimed"
"""Where a restore moves the files that no restored row references."""


class DataDirectory:
    """Every `name` is a POSIX path relative to `root`, as rows store it."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.spool_directory = root / "spool"
        self._pending_directory = root / "pending"
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        for directory in (self.spool_directory, self._pending_directory):
            directory.mkdir(exist_ok=True)

    def __truediv__(self, name: str) -> Path:
        return self.root / name

    def store_image(self, spool_path: Path) -> str:
        """Move a synced file into `images/` under a pending marker, and return its name."""
        name = f"images/{datetime.now(UTC):%Y-%m-%d}/{uuid.uuid4().hex}.dcm"
        self.add_pending_marker(name)
        self.create_directory(posixpath.dirname(name))
        sync_path(spool_path.rename(self.root / name).parent)
        return name

    def generate_results_name(self, job_id: int) -> str:
        """Return a unique directory name for the results of one attempt at a job."""
        return f"results/{datetime.now(UTC):%Y-%m-%d}/{job_id}-{uuid.uuid4().hex[:12]}"

    def create_results_directory(self, name: str) -> Path:
        """Create a directory under a pending marker."""
        self.add_pending_marker(name)
        return self.create_directory(name)

    def create_directory(self, name: str) -> Path:
        """Create a directory and its missing parents, durably."""
        directory = self.root / name
        if not directory.is_dir():
            self.create_directory(posixpath.dirname(name))
            directory.mkdir(exist_ok=True)
            sync_path(directory.parent)
        return directory

    def add_pending_marker(self, name: str) -> None:
        """Let the sweeper delete `name` later, if no row then references it."""
        self._get_marker_path(name).touch()

    def clear_pending_marker(self, name: str) -> None:
        """Remove the marker of `name`, if it has one."""
        self._get_marker_path(name).unlink(missing_ok=True)

    def delete_path(self, name: str) -> None:
        """Delete a file or directory, and its marker."""
        delete_tree(self.root / name)
        self.clear_pending_marker(name)

    def list_pending_markers(self, older_than_s: float) -> Iterator[str]:
        """Yield the names whose markers are at least `older_than_s` old."""
        for marker in self._pending_directory.iterdir():
            with suppress(FileNotFoundError):
                if marker.stat().st_mtime <= time.time() - older_than_s:
                    yield marker.name.replace("+", "/")

    def get_free_bytes(self) -> int:
        """Return the free space of the file system that holds `root`."""
        return shutil.disk_usage(self.root).free

    def _get_marker_path(self, name: str) -> Path:
        return self._pending_directory / name.replace("/", "+")


def sync_and_hash_file(path: Path) -> str:
    """Flush a file to disk, and return its SHA-256 in hexadecimal."""
    with path.open("rb") as file:
        os.fsync(file.fileno())
        return hashlib.file_digest(file, "sha256").hexdigest()
