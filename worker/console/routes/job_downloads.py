"""A job's downloads. Each is audited, and no file name holds patient data."""

import csv
import io
import zipfile
from collections.abc import Iterator, Mapping
from http import HTTPStatus
from pathlib import Path

from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import FileResponse, StreamingResponse

from db.audit.events import Action
from db.database import compute_joint_digest
from db.tables import JobState, ResultInstance
from worker.admin.job_details import list_warnings
from worker.console.auth import Viewer
from worker.console.job_lookup import LoadedJob, PathId, get_job_or_404
from worker.console.middleware import build_download_headers
from worker.node import Node
from worker.text.csv_escaping import escape_cell

router = APIRouter(prefix="/jobs/{job_id}")

_CHUNK_BYTES = 2**20
_RESULT_COLUMNS = ("key", "name", "value", "unit", "low", "high", "remark")
_FILES_MISSING_MESSAGE = "The node does not have these files."


@router.get("/results/{result_id}")
def download_result(context: Viewer, job: LoadedJob, result_id: PathId) -> Response:
    """Return one DICOM file of the job."""
    for result in job.results:
        if result.id == result_id:
            path = _get_path_or_404(context.node, result.path)
            context.record_event(
                Action.DOWNLOAD, job, result_sha256=result.sha256, detail=result.role
            )
            return FileResponse(
                path, media_type="application/dicom", filename=_build_file_name(result)
            )
    raise HTTPException(HTTPStatus.NOT_FOUND, _FILES_MISSING_MESSAGE)


@router.get("/results.zip")
def download_results(context: Viewer, job: LoadedJob) -> Response:
    """Stream all DICOM files that the job wrote."""
    paths = {_build_file_name(row): _get_path_or_404(context.node, row.path) for row in job.results}
    response = _stream_archive(f"job-{job.id}-results.zip", paths)
    digest = compute_joint_digest(result.sha256 for result in job.results)
    context.record_event(Action.DOWNLOAD, job, result_sha256=digest, detail=f"{len(paths)} results")
    return response


@router.get("/originals.zip")
def download_originals(context: Viewer, job: LoadedJob) -> Response:
    """Stream the input's current instances, as they were received."""
    paths = {
        f"{number:04}.dcm": _get_path_or_404(context.node, image.path)
        for number, image in enumerate(job.input.images, 1)
    }
    response = _stream_archive(f"job-{job.id}-originals.zip", paths)
    digest = compute_joint_digest(image.sha256 for image in job.input.images)
    detail = f"{len(paths)} originals"
    context.record_event(Action.DOWNLOAD, job, input_sha256=digest, detail=detail)
    return response


@router.get("/measurements.csv")
def download_measurements(context: Viewer, job_id: PathId) -> Response:
    """Return a row for each reported measurement and classification. A class has no unit."""
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(("job", "finding", *_RESULT_COLUMNS, "model", "research", "status", "warning"))
    with context.node.database.read() as session:
        job = get_job_or_404(session, job_id)
        status = job.status if job.newest or job.withdrawn_at else JobState.SUPERSEDED
        job_cells = ", ".join(job.model_labels), job.research, status, " ".join(list_warnings(job))
        for finding in job.findings:
            for rows in (finding.measurements, finding.classifications):
                for row in filter(lambda row: row.reported, rows):
                    cells = (getattr(row, name, None) for name in _RESULT_COLUMNS)
                    writer.writerow(map(escape_cell, (job.id, finding.number, *cells, *job_cells)))
        context.record_event(Action.DOWNLOAD, job, detail="measurements")
    headers = build_download_headers(f"job-{job_id}-measurements.csv")
    return Response(buffer.getvalue(), media_type="text/csv", headers=headers)


def _build_file_name(result: ResultInstance) -> str:
    return f"job-{result.job_id}-{result.role}-{result.id}.dcm"


def _get_path_or_404(node: Node, relative_path: str | None) -> Path:
    if relative_path is None or not (path := node.data_directory / relative_path).is_file():
        raise HTTPException(HTTPStatus.NOT_FOUND, _FILES_MISSING_MESSAGE)
    return path


def _stream_archive(file_name: str, paths: Mapping[str, Path]) -> Response:
    if not paths:
        raise HTTPException(HTTPStatus.NOT_FOUND, _FILES_MISSING_MESSAGE)
    headers = build_download_headers(file_name)
    return StreamingResponse(_generate_zip(paths), media_type="application/zip", headers=headers)


def _generate_zip(paths: Mapping[str, Path]) -> Iterator[bytes]:
    buffer = _UnseekableBuffer()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, path in paths.items():
            entry = zipfile.ZipInfo.from_file(path, name)
            with path.open("rb") as source, archive.open(entry, "w") as target:
                while chunk := source.read(_CHUNK_BYTES):
                    target.write(chunk)
                    yield buffer.drain()
    yield buffer.drain()


class _UnseekableBuffer(io.BytesIO):
    """Makes zipfile write sequentially, so that the archive can be streamed."""

    def seek(self, *_: object) -> int:
        raise io.UnsupportedOperation

    def tell(self) -> int:
        raise io.UnsupportedOperation

    def drain(self) -> bytes:
        content = self.getvalue()
        super().seek(0)
        self.truncate()
        return content
