"""The layout of exported annotations in the data directory."""

from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from db.base import get_utc_now
from worker.storage.data_directory import DataDirectory

_EXPORTS_DIRECTORY = "training"
_NAME_FORMAT, _NAME_GLOB = "%Y%m%d-%H%M%S-%f", "2???????-??????-??????"


@dataclass(frozen=True)
class AnnotationExport:
    """A directory with a manifest, and one subdirectory of symbolic links for each series."""

    directory: Path

    @classmethod
    def create(cls, data_directory: DataDirectory) -> Self:
        """Create an empty export, named after the current time."""
        name = f"{_EXPORTS_DIRECTORY}/{get_utc_now():{_NAME_FORMAT}}"
        return cls(data_directory.create_directory(name))

    @property
    def manifest(self) -> Path:
        """The manifest's path. It is written last."""
        return self.directory / "manifest.csv"

    @property
    def created_at(self) -> datetime:
        """The creation time, in UTC."""
        return datetime.strptime(self.directory.name, _NAME_FORMAT).replace(tzinfo=UTC)

    def get_series_directory(self, job_id: int) -> Path:
        """Return the directory for the links to a job's images."""
        return self.directory / f"job-{job_id}"


def list_exports(data_directory: DataDirectory) -> list[AnnotationExport]:
    """Return all exports, complete or not, oldest first."""
    directories = (data_directory / _EXPORTS_DIRECTORY).glob(_NAME_GLOB)
    return list(map(AnnotationExport, sorted(directories)))


def find_newest_export(data_directory: DataDirectory) -> AnnotationExport | None:
    """Return the newest export that has a manifest."""
    exports = reversed(list_exports(data_directory))
    return next((export for export in exports if export.manifest.exists()), None)
