"""The chain's key and a checkpoint of its newest record, stored outside the database.

The checkpoint is the *name* of an empty file, and the highest name counts. Any number of processes
and hosts can thus advance it without a lock; it is never partly written, and never decreases.
"""

import os
import re
import secrets
from pathlib import Path
from typing import NamedTuple

from db.errors import DatabaseUnavailableError


class ChainHead(NamedTuple):
    """The number and MAC of the last record of a chain."""

    number: int
    mac: str


EMPTY_HEAD = ChainHead(0, "0" * 64)
_CHECKPOINT = re.compile(r"checkpoint-(\d+)-([0-9a-f]{64})")


class AuditKeyError(DatabaseUnavailableError):
    """The key is missing or wrong, so no audited change can be committed."""


class KeyStore:
    """The directory that holds the key and the checkpoint."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._key_file = path / "key"

    def read_key(self) -> bytes | None:
        """Return the key, or None if there is none. Raises AuditKeyError if it is unreadable."""
        try:
            return self._key_file.read_bytes().strip()
        except FileNotFoundError:
            return None
        except OSError as error:
            raise AuditKeyError(
                f"cannot read the audit key in {self.path}: {error.strerror}"
            ) from error

    def write_key(self, key: bytes | None = None) -> bytes:
        """Durably store and return `key`, or a random one. A replaced key is kept beside it."""
        key = key or secrets.token_hex(32).encode()
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        temporary_path = self.path / "key.tmp"
        temporary_path.touch(0o600)
        with temporary_path.open("wb") as file:
            file.write(key + b"\n")
            file.flush()
            os.fsync(file.fileno())
        if self.read_key() not in (None, key):
            self._key_file.rename(self.path / f"key.replaced-{secrets.token_hex(4)}")
        temporary_path.replace(self._key_file)
        self.advance_checkpoint(EMPTY_HEAD)
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
        return key

    def read_checkpoint(self) -> ChainHead | None:
        """Return the checkpoint, or None if it is missing or unreadable."""
        try:
            return max(self._list_checkpoints(), default=None)
        except OSError:
            return None

    def advance_checkpoint(self, head: ChainHead) -> None:
        """Move the checkpoint to `head`, unless it is already further."""
        self._get_checkpoint_path(head).touch(0o600)
        for older in sorted(self._list_checkpoints())[:-1]:
            self._get_checkpoint_path(older).unlink(missing_ok=True)

    def reset_checkpoint(self, head: ChainHead) -> None:
        """Move the checkpoint to `head`, even backwards: for an audited restore or new key."""
        self._get_checkpoint_path(head).touch(0o600)
        for other in set(self._list_checkpoints()) - {head}:
            self._get_checkpoint_path(other).unlink()

    def _list_checkpoints(self) -> list[ChainHead]:
        matches = (_CHECKPOINT.fullmatch(path.name) for path in self.path.iterdir())
        return [ChainHead(int(match[1]), match[2]) for match in matches if match]

    def _get_checkpoint_path(self, head: ChainHead) -> Path:
        return self.path / f"checkpoint-{head.number}-{head.mac}"
