"""Dependencies that load the job of a URL, and the signed URLs of its images."""

from http import HTTPStatus
from typing import Annotated

from fastapi import Depends, HTTPException, Path

from db.session import Session
from db.tables import Job
from worker.console.auth import RequestContext, Viewer

PathId = Annotated[int, Path(ge=1, lt=2**63)]


def get_job_or_404(session: Session, job_id: int) -> Job:
    """Return the job. Raises HTTP 404 if there is none."""
    if (job := session.get(Job, job_id)) is None:
        raise HTTPException(HTTPStatus.NOT_FOUND, f"There is no job {job_id}.")
    return job


def sign_images_url(context: RequestContext, job: Job) -> str:
    """Return the URL prefix of the job's images, valid in this session.

    Image requests are not audited, so the caller must write an audit record of the view.
    """
    return f"/jobs/{job.id}/images/{context.sign_token(_build_token_purpose(job))}"


def _build_token_purpose(job: Job) -> str:
    return f"job {job.id} with {len(job.input.images)} images"


def _load_job(context: Viewer, job_id: PathId) -> Job:
    with context.node.database.read() as session:
        job = get_job_or_404(session, job_id)
        _ = job.input.instances, job.results  # Load these before the session closes.
        return job


LoadedJob = Annotated[Job, Depends(_load_job)]


def _require_image_token(context: Viewer, job: LoadedJob, token: str) -> Job:
    if not context.verify_token(token, _build_token_purpose(job)):
        raise HTTPException(HTTPStatus.FORBIDDEN, "Open the job's page to see its images.")
    return job


ViewedJob = Annotated[Job, Depends(_require_image_token)]
"""The job of a URL from `sign_images_url`."""
