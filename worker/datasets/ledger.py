"""Records which files of an output directory a command wrote, so that it replaces no others."""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from models.errors import DermnodeError

_DIGEST_BY_NAME = TypeAdapter(dict[str, str])


@dataclass(frozen=True)
class Ledger:
    """A JSON file that maps paths, relative to its directory, to SHA-256 digests."""

    path: Path

    def read_digests(self) -> dict[Path, str] | None:
        """Return the digest of each recorded path, or None if the ledger is absent or damaged."""
        try:
            digests = _DIGEST_BY_NAME.validate_json(self.path.read_bytes())
        except FileNotFoundError, NotADirectoryError, ValidationError:
            return None
        return {self.path.parent / name: digest for name, digest in digests.items()}

    def filter_unmodified(self, files: Iterable[Path]) -> set[Path] | None:
        """Return those of `files` that are as they were recorded, or None without a ledger."""
        if (digests := self.read_digests()) is None:
            return None
        recorded_files = (file for file in files if file in digests and is_regular_file(file))
        return {file for file in recorded_files if _compute_digest(file) == digests[file]}

    def record_files(self, files: Iterable[Path]) -> None:
        """Replace the ledger with the digests of those of `files` that exist."""
        digests = {
            file.relative_to(self.path.parent).as_posix(): _compute_digest(file)
            for file in filter(is_regular_file, files)
        }
        self.path.write_bytes(_DIGEST_BY_NAME.dump_json(digests, indent=1))


def is_regular_file(path: Path) -> bool:
    """Return whether `path` is a file and not a symbolic link, which no command writes."""
    return path.is_file(follow_symlinks=False)


def check_paths_absent(paths: Iterable[Path], option: str = "--out") -> None:
    """Raise DermnodeError if one of `paths` exists, even as a dangling symbolic link."""
    for path in filter(os.path.lexists, paths):
        raise DermnodeError(
            f"{path} exists, and this command did not write it or it was modified since; "
            f"move it, or choose another {option}"
        )


def _compute_digest(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
