"""One job's page, with its findings, deliveries and history, and the operations on it."""

from collections import Counter
from typing import Annotated

from fastapi import APIRouter, Form, Request, Response
from pydicom.uid import SecondaryCaptureImageStorage

from db.annotations import get_annotations
from db.audit.events import Action
from db.job_history import collapse_history, list_history
from db.job_queries import get_delivery_state
from db.tables import ResultInstance
from dicom_node.io.dicom_file import ObjectType
from worker.admin import jobs
from worker.console.auth import Admin, Viewer
from worker.console.finding_panels import build_panels
from worker.console.job_lookup import PathId, get_job_or_404, sign_images_url
from worker.console.middleware import redirect_to
from worker.console.templating import render_page
from worker.pipeline.rejection import describe_exposures

router = APIRouter(prefix="/jobs/{job_id}")

_OPERATION_ACTIONS = (Action.RETRY, Action.RESEND, Action.WITHDRAW)
_ACCESS_ACTIONS = (Action.VIEW, Action.DOWNLOAD)


@router.get("")
def show_job(request: Request, context: Viewer, job_id: PathId, done: bool = False) -> Response:
    """Show the job and audit the view. With `done`, confirm its latest operation."""
    with context.node.database.read() as session:
        job = get_job_or_404(session, job_id)
        history = collapse_history(list_history(session, job.id))
        operations = [entry.detail for entry in history if entry.action in _OPERATION_ACTIONS]
        panels, images_error = build_panels(context, job)
        response = render_page(
            request,
            "job.html",
            job=job,
            delivery_state=get_delivery_state(job),
            exposures=describe_exposures(job),
            unsent_deliveries=jobs.find_unsent(job),
            reanalysis_effect=jobs.can_reanalyse(job) and jobs.describe_reanalysis(job),
            panels=panels,
            images_error=images_error,
            images_url=sign_images_url(context, job),
            annotations=get_annotations(session, job.input_id),
            delivery_counts=Counter(
                (row.batch.destination, row.role == ObjectType.REJECTION, row.state, row.reason)
                for row in job.deliveries
            ),
            result_files=[
                (result, _format_result_title(result))
                for result in job.results
                if result.path and result.role != ObjectType.COPY
            ],
            history=[entry for entry in history if entry.action not in _ACCESS_ACTIONS],
            accesses=[entry for entry in history if entry.action in _ACCESS_ACTIONS],
            confirmation=operations[-1] if done and operations else "",
        )
    context.record_event(Action.VIEW, job, detail="the job's page")
    return response


@router.post("/retry")
def retry_job(context: Admin, job_id: PathId) -> Response:
    """Queue the job's unsent objects again."""
    jobs.retry_job(context.node, job_id, context.user_name)
    return redirect_to(f"/jobs/{job_id}?done=1")


@router.post("/reanalyze")
def reanalyse_job(
    context: Admin, job_id: PathId, expected_status: Annotated[str, Form()]
) -> Response:
    """Analyse the job's input again, unless its status is no longer `expected_status`."""
    jobs.reanalyse_job(context.node, job_id, context.user_name, expected_status)
    return redirect_to(f"/jobs/{job_id}?done=1")


@router.post("/resend")
def resend_job(context: Admin, job_id: PathId) -> Response:
    """Send all of the job's results again."""
    jobs.resend_job(context.node, job_id, context.user_name)
    return redirect_to(f"/jobs/{job_id}?done=1")


@router.post("/withdraw")
def withdraw_job(context: Admin, job_id: PathId) -> Response:
    """Cancel the job's unsent objects, and send rejection notes for the others."""
    jobs.withdraw_job(context.node, job_id, context.user_name)
    return redirect_to(f"/jobs/{job_id}?done=1")


def _format_result_title(result: ResultInstance) -> str:
    if result.role == ObjectType.NOTICE:
        is_image = result.sop_class_uid == SecondaryCaptureImageStorage
        return "Notice (image)" if is_image else "Notice (SR)"
    is_abbreviation = result.role in (ObjectType.SEG, ObjectType.SR)
    return result.role.upper() if is_abbreviation else result.role.capitalize()
