"""Spool files for incoming instances. Memory use does not depend on their size."""

import fcntl
import hashlib
import os
import shutil
import uuid
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import Any

from dicom_node.io.command_encoding import encode_file_meta
from dicom_node.net.handler import ScpConfig
from dicom_node.net.status import StoreRefusedError, StoreStatus

_SUFFIX = ".part"
_UID_LENGTH = 64
_DISK_CHECK_BYTES = 16 << 20


class SpoolFile(BytesIO):
    """A Part 10 file being received. It subclasses BytesIO because pynetdicom requires one.

    Writing never raises. After a failure the file is removed and the remaining data is discarded,
    so that the sender receives a response and can continue with its next instance.
    """

    def __init__(self, config: ScpConfig, sop_class: str, sop_uid: str, syntax: str) -> None:
        self.path = config.spool_directory / f"{uuid.uuid4().hex}{_SUFFIX}"
        self.size = 0
        self._config = config
        self._digest = hashlib.sha256()
        self._descriptor: int | None = None
        self._refusal: StoreRefusedError | None = None
        self._next_disk_check = 0
        for name, value in (("SOP Class UID", sop_class), ("SOP Instance UID", sop_uid)):
            if not 0 < len(value) <= _UID_LENGTH:
                reason = f"the {name} has {len(value)} characters, not 1 to {_UID_LENGTH}"
                self._refusal = StoreRefusedError(reason, StoreStatus.IDENTITY_MISMATCH)
                return
        self.write(encode_file_meta(sop_class, sop_uid, syntax))

    def write(self, data: Any) -> int:
        """Append `data`, unless the instance has been refused. Return its length."""
        if self._refusal is None:
            try:
                self._append(data)
            except OSError as error:
                self._refusal = _convert_write_error(error)
            except StoreRefusedError as refusal:
                self._refusal = refusal
            if self._refusal:
                self.discard()
        return len(data)

    def finish(self) -> str:
        """Sync the file and return its SHA-256. Raises StoreRefusedError if it is incomplete."""
        if self._refusal:
            raise self._refusal
        assert self._descriptor is not None
        try:
            os.fsync(self._descriptor)
        except OSError as error:
            raise _convert_write_error(error) from error
        return self._digest.hexdigest()

    def discard(self) -> None:
        """Remove the file, unless it has been moved out of the spool."""
        if self._descriptor is not None:
            descriptor, self._descriptor = self._descriptor, None
            with suppress(OSError):
                self.path.unlink()
            with suppress(OSError):
                os.close(descriptor)

    def _append(self, data: bytes) -> None:
        self.size += len(data)
        self._check_limits()
        if self._descriptor is None:
            self._descriptor = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            fcntl.flock(self._descriptor, fcntl.LOCK_EX)  # tells `clear_spool` that it is in use
        self._digest.update(data)
        while data:
            data = data[os.write(self._descriptor, data) :]

    def _check_limits(self) -> None:
        limits = self._config
        if self.size > limits.max_instance_bytes:
            raise StoreRefusedError(f"larger than the limit of {limits.max_instance_bytes:,} bytes")
        if self.size >= self._next_disk_check:
            self._next_disk_check = self.size + _DISK_CHECK_BYTES
            if shutil.disk_usage(limits.spool_directory).free < limits.min_free_bytes:
                raise StoreRefusedError(
                    f"less than {limits.min_free_bytes:,} bytes of disk are free"
                )


def clear_spool(spool_directory: Path) -> None:
    """Create the directory, and remove the files that no running receiver has locked."""
    spool_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    for path in spool_directory.glob(f"*{_SUFFIX}"):
        with suppress(BlockingIOError, FileNotFoundError), path.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            path.unlink()


def _convert_write_error(error: OSError) -> StoreRefusedError:
    return StoreRefusedError(f"cannot write to disk: {error.strerror}")
