"""Manifests of photographs and their masks."""

from dataclasses import dataclass
from pathlib import Path

from models.holdout import Split
from worker.datasets.manifests.csv_io import InvalidManifestError
from worker.datasets.manifests.manifest import ManifestRow, read_manifest


@dataclass(frozen=True)
class MaskRow:
    """One photograph of a manifest."""

    line: int
    path: Path
    mask: Path
    region: Path | None
    """A mask of the annotated part, if that is not the whole photograph."""
    subject: str
    simulated: bool
    split: Split | None


def read_mask_manifest(file: Path, preferred_column: str = "mask") -> list[MaskRow]:
    """Return the usable rows. Raises InvalidManifestError naming each invalid row.

    Masks are in `preferred_column` if there is one, or else in `mask`, to which `region` belongs.
    """
    manifest = read_manifest(file, [preferred_column])
    column = preferred_column if preferred_column in manifest.document.columns else "mask"
    manifest.require_columns("image", column, "subject")
    line_by_path: dict[Path, int] = {}

    def parse_row(row: ManifestRow) -> MaskRow | None:
        if row.get_flag("unusable"):
            return None
        path = row.get_existing_path("image")
        if (first_line := line_by_path.setdefault(path.resolve(), row.line)) != row.line:
            raise InvalidManifestError(f"the same image as on line {first_line}")
        has_region = column == "mask" and row.get_text("region")
        return MaskRow(
            row.line,
            path,
            mask=row.get_existing_path(column),
            region=row.get_existing_path("region") if has_region else None,
            subject=row.get_required_text("subject"),
            simulated=row.get_flag("simulated"),
            split=row.get_split(),
        )

    return [row for row in manifest.parse_rows(parse_row) if row]
