"""Finding a patient's files among those that a restore moved aside, which no row references."""

from dataclasses import dataclass, field

from dicom_node.io.header import Header, read_header
from models.errors import DermnodeError
from worker.storage.data_directory import UNCLAIMED_DIRECTORY, DataDirectory


@dataclass
class UnclaimedFiles:
    """Paths are relative to the data directory."""

    headers: dict[str, Header] = field(default_factory=dict)
    """The files with the patient ID and any issuer, by path."""
    unreadable_paths: list[str] = field(default_factory=list)
    """The files whose patient cannot be determined."""


def find_unclaimed_files(data_directory: DataDirectory, patient_id: str) -> UnclaimedFiles:
    """Read the header of every unclaimed file. Raises OSError for an unreadable directory."""
    files = UnclaimedFiles()
    root = data_directory / UNCLAIMED_DIRECTORY
    if not root.exists():
        return files
    for directory, _, names in root.walk(on_error=_raise_error):
        for name in sorted(names):
            path = (directory / name).relative_to(data_directory.root).as_posix()
            try:
                header = read_header(directory / name)
            except DermnodeError, OSError:
                files.unreadable_paths.append(path)
                continue
            if header.patient_id == patient_id:
                files.headers[path] = header
    return files


def _raise_error(error: OSError) -> None:
    raise error
