"""Lists the files that a DICOMDIR indexes (PS3.10, section 8.6)."""

import os
from pathlib import Path

import pydicom
from pydicom.errors import InvalidDicomError

from dicom_node.io.codestreams import DECODING_ERRORS
from models.errors import InputDeclinedError


def is_dicomdir(path: Path) -> bool:
    """Test the name in any case: Linux shows the names on an ISO 9660 disc in lower case."""
    return path.name.upper() == "DICOMDIR" and path.is_file()


def list_indexed_files(dicomdir: Path) -> list[Path]:
    """Return the paths of the referenced files, whether or not they exist.

    Raises InputDeclinedError if the DICOMDIR is damaged.
    """
    try:
        records = pydicom.dcmread(dicomdir).DirectoryRecordSequence
        elements = [
            record["ReferencedFileID"] for record in records if "ReferencedFileID" in record
        ]
    except (*DECODING_ERRORS, AttributeError, InvalidDicomError, NotImplementedError) as error:
        raise InputDeclinedError("The DICOMDIR is damaged. Give its directory instead.") from error
    file_ids = [
        Path(*element.value) if element.VM > 1 else Path(element.value or "")
        for element in elements
    ]
    if not file_ids:
        raise InputDeclinedError("The DICOMDIR lists no files. Give its directory instead.")
    if any(path.anchor or not path.parts or ".." in path.parts for path in file_ids):
        raise InputDeclinedError(
            "The DICOMDIR refers to a path that is not a file in its directory."
        )
    return [_resolve_case(dicomdir.parent, file_id) for file_id in file_ids]


def _resolve_case(directory: Path, file_id: Path) -> Path:
    lower_case_path = directory / str(file_id).lower()
    paths = (directory / file_id, lower_case_path)
    return next(filter(os.path.exists, paths), paths[0])
