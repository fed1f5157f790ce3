"""The images on a job's page. Their URLs are signed by `sign_images_url`."""

from http import HTTPStatus
from pathlib import Path

from fastapi import APIRouter, HTTPException, Response

from db.tables import Job
from dicom_node.io.dicom_file import ObjectType
from dicom_node.results.reader import read_segment_mask, read_segments, read_summary_image
from models.images import Stack
from worker.console import image_responses
from worker.console.auth import Viewer
from worker.console.finding_panels import decode_height_map, find_result_path
from worker.console.job_lookup import PathId, ViewedJob, get_job_or_404
from worker.node import Node

router = APIRouter(prefix="/jobs/{job_id}/images/{token}/{number}")


@router.get("/{index}.jpg")
def get_source_image(context: Viewer, job: ViewedJob, number: PathId, index: int) -> Response:
    """Return the section of a stack at the 0-based `index`, or a photograph."""
    images = context.console.image_cache.get_images(job)
    if number > len(images):
        raise HTTPException(HTTPStatus.NOT_FOUND)
    if isinstance(image := images[number - 1], Stack):
        return image_responses.encode_section(image, index)
    return image_responses.encode_jpeg(image.rgb)


@router.get("/segments/{segment_number}/{index}.png")
def get_overlay(
    context: Viewer, job: ViewedJob, number: PathId, segment_number: PathId, index: int
) -> Response:
    """Return one segment of the finding's SEG on the image at `index`, in the segment's colour."""
    path = _get_result_path_or_404(context.node, job, number, ObjectType.SEG)
    for segment in read_segments(path):
        if segment.number == segment_number:
            mask = read_segment_mask(path, segment_number, index)
            return image_responses.encode_overlay(mask, segment.colour)
    raise HTTPException(HTTPStatus.NOT_FOUND)


@router.get("/height-maps/{map_number}.png")
def get_heat_map(context: Viewer, job: ViewedJob, number: PathId, map_number: PathId) -> Response:
    """Return the finding's height map with the 1-based `map_number`, one pixel for each cell."""
    with context.node.database.read() as session:
        for finding in get_job_or_404(session, job.id).findings:
            if finding.number == number and map_number <= len(finding.height_maps):
                depths_um = decode_height_map(finding.height_maps[map_number - 1])
                return image_responses.encode_heat_map(depths_um)
    raise HTTPException(HTTPStatus.NOT_FOUND)


@router.get("/summary.png")
def get_summary_image(context: Viewer, job: ViewedJob, number: PathId) -> Response:
    """Return the pixels of the finding's Secondary Capture."""
    path = _get_result_path_or_404(context.node, job, number, ObjectType.SUMMARY)
    return image_responses.encode_png(read_summary_image(path))


def _get_result_path_or_404(node: Node, job: Job, number: int, object_type: ObjectType) -> Path:
    if path := find_result_path(node, job, number, object_type):
        return path
    raise HTTPException(HTTPStatus.NOT_FOUND)
