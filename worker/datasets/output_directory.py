"""The directory that `analyze` writes to. It holds the results of one run, and any user files."""

import csv
import hashlib
import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from dicom_node.io.dicom_file import ObjectType
from models.errors import DermnodeError
from worker.datasets.inputs import BatchInput, build_labels
from worker.datasets.ledger import Ledger, check_paths_absent, is_regular_file

RECORD_FILE = ".dermnode-analyze"
"""Marks an output directory, and holds a hash of each input's path."""
_LEDGER_FILE = ".dermnode-analyze-files"
_DICOM_DIRECTORY, _SUMMARY_DIRECTORY, _TABLE_FILE = _OUTPUT_NAMES = (
    "dicom",
    "pictures",
    "measurements.csv",
)
_TABLE_HEADER = ["number", "input", "state", "reason"]
_LABEL = re.compile(r"[0-9]{4,}(?:-[0-9]+)?")
_DICOM_NAME = re.compile(rf"[0-9]+-(?:{'|'.join(ObjectType)})(?:-2)?-[0-9]{{4,}}\.dcm")


@dataclass(frozen=True)
class OutputDirectory:
    """The results of `analyze`. Their names are numbers, as an input's may identify a patient."""

    path: Path

    @property
    def table_path(self) -> Path:
        return self.path / _TABLE_FILE

    @property
    def _ledger(self) -> Ledger:
        return Ledger(self.path / _LEDGER_FILE)

    def get_dicom_directory(self, label: str) -> Path:
        return self.path / _DICOM_DIRECTORY / label

    def get_summary_path(self, label: str) -> Path:
        return self.path / _SUMMARY_DIRECTORY / f"{label}.png"

    def prepare_run(self, inputs: Sequence[BatchInput], replace: bool) -> None:
        """Remove the unmodified files of an earlier run, if this one repeats it or is told to.

        Raises DermnodeError, with nothing removed, if any other file has the name of a result.
        """
        record_path = self.path / RECORD_FILE
        if not record_path.exists():
            check_paths_absent(self.path / name for name in _OUTPUT_NAMES)
        earlier_files = self.list_written_files()
        if (unmodified_files := self._ledger.filter_unmodified(earlier_files)) is not None:
            earlier_files = unmodified_files
        input_files = {
            os.path.realpath(file) for batch_input in inputs for file in batch_input.source_files
        }
        for file in earlier_files:
            if os.path.realpath(file) in input_files:
                raise DermnodeError(f"an input is in {file.parent}; choose another --out")
        target_paths = {self.table_path, *self._list_result_paths(build_labels(inputs))}
        check_paths_absent(sorted(target_paths - earlier_files))
        digests = [
            hashlib.sha256(os.fsencode(os.path.realpath(batch_input.path))).hexdigest()
            for batch_input in inputs
        ]
        has_results = bool(earlier_files - {self.table_path})
        if has_results and not replace and not set(digests) >= set(record_path.read_text().split()):
            raise DermnodeError(
                f"{self.path} holds the results of other inputs; "
                "choose another --out, or give --replace"
            )
        self._remove_files(earlier_files)
        self._ledger.path.unlink(missing_ok=True)
        self.path.mkdir(parents=True, exist_ok=True)
        record_path.write_text("\n".join(sorted(digests)))

    def record_results(self, labels: Collection[str]) -> None:
        """Record the table and the results of the inputs with these `labels` as written."""
        self._ledger.record_files([self.table_path, *self._list_result_paths(labels)])

    def list_written_files(self) -> set[Path]:
        """Return the files that the latest run wrote, including those modified since."""
        if not (self.path / RECORD_FILE).exists():
            return set()
        if (digests := self._ledger.read_digests()) is not None:
            return digests.keys() & {self.table_path, *self._list_result_paths()}
        # Version 0.2.0 wrote no ledger, nor does a run that is killed.
        if (labels := self._read_table_labels()) is not None:
            paths = [self.table_path, *self._list_result_paths(labels)]
        else:
            input_digests = (self.path / RECORD_FILE).read_text().split()
            paths = list(self._list_result_paths(build_labels(input_digests)))
        return set(filter(is_regular_file, paths))

    def discard_result(self, label: str) -> None:
        """Remove the files of an unfinished analysis."""
        self._remove_files(list(self._list_label_paths(label)))
        with suppress(OSError):
            self.get_dicom_directory(label).rmdir()

    def discard_inputs(self, labels: Collection[str]) -> None:
        """Remove all results of the inputs with these `labels`."""
        for label in self._list_labels(labels):
            self.discard_result(label)

    def _read_table_labels(self) -> set[str] | None:
        """Return the labels of the finished rows, or None if `analyze` wrote no such table."""
        try:
            with self.table_path.open(encoding="utf-8-sig", newline="") as file:
                header, *rows = csv.reader(file)
        except OSError, ValueError, csv.Error:
            return None
        if header[: len(_TABLE_HEADER)] != _TABLE_HEADER:
            return None
        return {row[0] for row in rows if row[2:3] == ["done"]}

    def _list_labels(self, labels: Collection[str] | None) -> set[str]:
        """Return the labels on disk that are among `labels`, or are parts of one of them."""
        names = {path.name for path in (self.path / _DICOM_DIRECTORY).glob("*")}
        names |= {path.stem for path in (self.path / _SUMMARY_DIRECTORY).glob("*.png")}
        names = set(filter(_LABEL.fullmatch, names))
        if labels is None:
            return names
        selected_labels = set(labels)
        return {name for name in names if {name, name.partition("-")[0]} & selected_labels}

    def _list_result_paths(self, labels: Collection[str] | None = None) -> Iterator[Path]:
        """Yield the existing paths that are named as results are, whoever wrote them."""
        for label in self._list_labels(labels):
            yield from self._list_label_paths(label)

    def _list_label_paths(self, label: str) -> Iterator[Path]:
        if os.path.lexists(self.get_summary_path(label)):
            yield self.get_summary_path(label)
        yield from (
            path
            for path in self.get_dicom_directory(label).glob("*")
            if _DICOM_NAME.fullmatch(path.name)
        )

    def _remove_files(self, files: Collection[Path]) -> None:
        """Remove `files`, and the result directories that this leaves empty."""
        for file in files:
            file.unlink(missing_ok=True)
        for directory in {file.parent for file in files} - {
            self.path,
            self.path / _SUMMARY_DIRECTORY,
        }:
            with suppress(OSError):
                directory.rmdir()
