"""The directory that `evaluate strata` writes its report to."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from worker.datasets.ledger import Ledger, check_paths_absent, is_regular_file

DEPTHS_FILE = "depths.csv"
REPORT_FILES = (DEPTHS_FILE, "report.json", "report.html")
_LEDGER_FILE = ".dermnode-evaluate-files"


def check_report_directory(directory: Path) -> None:
    """Raise DermnodeError if a report would replace a file that `evaluate` did not write."""
    files = [directory / name for name in REPORT_FILES]
    own_files = Ledger(directory / _LEDGER_FILE).filter_unmodified(files)
    if own_files is None:
        # Version 0.2.0 wrote no ledger.
        own_files = set(filter(is_regular_file, files)) if _has_report(directory) else set()
    check_paths_absent(file for file in files if file not in own_files)


@contextmanager
def replace_report(directory: Path) -> Iterator[None]:
    """Check `directory`, and record the report that the block writes to it."""
    check_report_directory(directory)
    try:
        yield
    finally:
        Ledger(directory / _LEDGER_FILE).record_files(directory / name for name in REPORT_FILES)


def _has_report(directory: Path) -> bool:
    try:
        report = json.loads((directory / "report.json").read_bytes())
    except OSError, ValueError:
        return False
    return isinstance(report, dict) and report.keys() >= {"model", "confusion", "subgroups"}
