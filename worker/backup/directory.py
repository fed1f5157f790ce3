"""A backup's layout: files at their paths in the data directory, and all rows in SQLite."""

import glob
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from db.audit.key_store import KeyStore
from db.database import Database
from db.integrity import is_intact_sqlite_database
from models.errors import DermnodeError
from models.progress import ProgressCallback, track_progress
from worker.config.schema import Settings
from worker.storage.atomic_write import sync_path, sync_tree, write_atomically
from worker.storage.data_directory import sync_and_hash_file

_DATA_DIRECTORIES = ("images", "results")


@dataclass(frozen=True)
class BackupDirectory:
    """The paths inside one backup."""

    root: Path

    @property
    def marker_path(self) -> Path:
        """Written first, so that files are never deleted from a directory that is not a backup."""
        return self.root / "dermnode-backup.txt"

    @property
    def database_path(self) -> Path:
        """Written after the files that it references."""
        return self.root / "backup.db"

    @property
    def key_store(self) -> KeyStore:
        """Always has the checkpoint, and may have the key."""
        return KeyStore(self.root / "audit")

    @contextmanager
    def open_database(self, settings: Settings) -> Iterator[Database]:
        """Yield a temporary copy of the database, migrated to the current schema."""
        if not self.database_path.is_file():
            raise DermnodeError(
                f"{self.root} holds no finished backup: {self.database_path.name} is missing"
            )
        parent_directory = settings.data_dir if settings.data_dir.is_dir() else None
        with TemporaryDirectory(prefix="restoring-", dir=parent_directory) as name:
            key_store = KeyStore(Path(name))
            if key := self.key_store.read_key() or KeyStore(settings.audit_key_dir).read_key():
                key_store.write_key(key)
            if checkpoint := self.key_store.read_checkpoint():
                key_store.advance_checkpoint(checkpoint)
            copy_path = shutil.copyfile(
                self.database_path, key_store.path / self.database_path.name
            )
            with closing(Database(f"sqlite:///{copy_path}", key_store.path)) as database:
                if not is_intact_sqlite_database(database):
                    raise DermnodeError(f"{self.database_path} is damaged; use another backup")
                database.migrate()
                yield database


def require_key(settings: Settings, database: Database) -> None:
    """Raise DermnodeError unless a database from `open_database` has its audit key."""
    if not database.has_key():
        raise DermnodeError(
            f"the backup's audit key is neither in it nor in {settings.audit_key_dir};"
            " put the file `key` there, or set audit.key_dir"
        )


def list_data_files(root: Path) -> set[str]:
    """Return the relative paths of the images and results in a backup or data directory."""
    paths = (path for directory in _DATA_DIRECTORIES for path in (root / directory).rglob("*"))
    return {path.relative_to(root).as_posix() for path in paths if path.is_file()}


class _ChecksumError(Exception):
    """Aborts the copy of one file."""


def copy_files(
    files: Mapping[str, str], source: Path, target: Path, on_progress: ProgressCallback
) -> set[str]:
    """Durably copy `files`, a SHA-256 by relative path. Return the missing and corrupt ones."""
    copied: set[str] = set()
    for name in track_progress("Copying files", list(files), on_progress):
        if Path(name).parts[0] not in _DATA_DIRECTORIES or ".." in name:
            continue
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        with (
            suppress(FileNotFoundError, _ChecksumError),
            write_atomically(target / name, sync_parent=False) as temporary_path,
        ):
            if sync_and_hash_file(shutil.copyfile(source / name, temporary_path)) != files[name]:
                raise _ChecksumError
            copied.add(name)
    for directory in {parent for name in copied for parent in Path(name).parents}:
        sync_path(target / directory)
    return files.keys() - copied


def copy_models(source: Path, target: Path, excluded: Iterable[str] = ()) -> None:
    """Copy added models and active pointers, except the relative paths in `excluded`."""
    source, target = source / "models", target / "models"
    if not source.is_dir():
        return
    ignore = shutil.ignore_patterns(".*", *(glob.escape(Path(name).name) for name in excluded))
    shutil.copytree(source, target, ignore=ignore, dirs_exist_ok=True)
    for pointer in target.glob("active-*"):
        if not (source / pointer.name).exists():
            pointer.unlink()
    sync_tree(target)
