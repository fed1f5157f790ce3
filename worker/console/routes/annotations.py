"""Annotating the strata in the node's own stacks."""

from dataclasses import asdict
from http import HTTPStatus
from itertools import count

from fastapi import APIRouter, HTTPException, Request, Response

from db.annotation_progress import count_unannotated_inputs, list_recent_annotations
from db.annotations import (
    Annotation,
    StaleAnnotationError,
    count_unusable,
    delete_annotation,
    get_annotations,
    list_training_annotations,
    save_annotation,
)
from db.audit.events import Action
from db.reservations import reserve_input, reserve_next_job
from db.tables import Job
from models.errors import DermnodeError, InputDeclinedError
from models.holdout import select_holdout_subjects
from models.images import Stack
from models.strata.findings import StrataAnnotation
from worker.admin.annotations import export_annotations
from worker.analyses.strata import MAX_INTERFACE_ERROR_UM, MIN_TEST_SUBJECTS, STRATA
from worker.config.log_setup import describe_error
from worker.console.annotation_form import (
    AnnotationForm,
    AnnotationPage,
    PostedAnnotation,
    SavedAnnotation,
    UndoUrl,
    add_undo_url,
    redirect_after_save,
    render_annotation_page,
)
from worker.console.auth import Admin, RequestContext, Viewer
from worker.console.job_lookup import LoadedJob, PathId, get_job_or_404, sign_images_url
from worker.console.middleware import redirect_to
from worker.console.search_forms import BeforeId
from worker.console.templating import render_page
from worker.storage.annotation_exports import find_newest_export

router = APIRouter(prefix="/marking")

ANNOTATED_ANALYSIS = STRATA.name
"""The analysis whose models are trained on these annotations."""
_MAX_REMAINING_COUNT = 1000
_RECENT_ANNOTATION_COUNT = 25


@router.get("")
def show_progress(
    request: Request, context: Viewer, undo: UndoUrl = "", exhausted: bool = False
) -> Response:
    """Show the counts and the latest annotations. `exhausted` means /next found no stack."""
    with context.node.database.read() as session:
        subjects = [subject for _, subject in list_training_annotations(session)]
        return render_page(
            request,
            "annotation_progress.html",
            remaining_count=count_unannotated_inputs(
                session, ANNOTATED_ANALYSIS, _MAX_REMAINING_COUNT + 1
            ),
            max_remaining_count=_MAX_REMAINING_COUNT,
            undo_url=undo,
            is_exhausted=exhausted,
            stack_count=len(subjects),
            patient_count=len(set(subjects)),
            holdout_count=len(select_holdout_subjects(subjects)),
            unusable_count=count_unusable(session),
            recent_annotations=list_recent_annotations(session, _RECENT_ANNOTATION_COUNT),
            export=find_newest_export(context.node.data_directory),
            min_subjects=MIN_TEST_SUBJECTS,
            max_error_um=MAX_INTERFACE_ERROR_UM,
        )


@router.post("/export")
def export_manifest(context: Admin) -> Response:
    """Write the annotations as a training manifest in the data directory."""
    export_annotations(context.node, context.user_name, context.client_address)
    return redirect_to("/marking#training")


@router.get("/next")
def open_next_stack(context: Viewer, before: BeforeId = None, undo: UndoUrl = "") -> Response:
    """Redirect to the next stack that no other session has reserved, else to the list."""
    with context.node.database.write() as transaction:
        if job := reserve_next_job(transaction, context.login, ANNOTATED_ANALYSIS, before):
            annotations = get_annotations(transaction, job.input_id)
            url = f"/marking/{job.id}/{next(n for n in count(1) if n not in annotations)}"
        else:
            url = "/marking?exhausted=1"
    return redirect_to(add_undo_url(url, undo))


@router.get("/{job_id}/{number}")
def show_stack(
    request: Request, context: Viewer, job_id: PathId, number: PathId, undo: UndoUrl = ""
) -> Response:
    """Show the annotation page of the job's stack with this 1-based number."""
    return render_annotation_page(request, _open_page(context, job_id, number, undo))


@router.post("/{job_id}/{number}")
def save_stack(
    request: Request, context: Viewer, job: LoadedJob, number: PathId, form: PostedAnnotation
) -> Response:
    """Save the form and open the next stack, or show the form again with the error."""
    section_counts, load_error = _count_sections(context, job, number)
    if job.input.removed_at:
        raise DermnodeError(load_error)
    try:
        _apply_form(context, job, number, section_counts, form)
    except (DermnodeError, StaleAnnotationError) as error:
        page = _open_page(context, job.id, number)
        return render_annotation_page(request, page, form, str(error))
    return redirect_after_save(request, form, _get_next_url(job, number, len(section_counts)))


def _open_page(
    context: RequestContext, job_id: int, number: int, undo_url: str = ""
) -> AnnotationPage:
    """Reserve the input, write an audit record of the view, and return the page's values."""
    with context.node.database.read() as session:
        job = get_job_or_404(session, job_id)
        row = get_annotations(session, job.input_id).get(number)
        images_url = sign_images_url(context, job)
    section_counts, load_error = _count_sections(context, job, number)
    stack_count = len(section_counts)
    context.record_event(Action.VIEW, job, detail=f"stack {number}, to annotate it")
    subtitle_parts = (
        job.input.description,
        f"received {job.input.received_at:%Y-%m-%d}",
        "phantom" if job.input.phantom else "",
    )
    return AnnotationPage(
        title=f"Job {job.id}" + (f", stack {number} of {stack_count}" if stack_count > 1 else ""),
        subtitle=" · ".join(filter(None, subtitle_parts)),
        csrf_token=context.csrf_token,
        section_url_template=f"{images_url}/{number}/{{}}.jpg",
        next_url=_get_next_url(job, number, stack_count),
        list_url="/marking",
        section_count=section_counts[number - 1],
        image_count=len(job.input.images),
        load_error=load_error,
        saved=_build_saved_annotation(row),
        saved_by=row.marked_by if row else "",
        reserved_by=reserve_input(context.node.database, context.login, job.input_id),
        undo_url=undo_url,
    )


def _apply_form(
    context: RequestContext, job: Job, number: int, section_counts: list[int], form: AnnotationForm
) -> None:
    if form.images not in (None, len(job.input.images)):
        raise DermnodeError("The series changed while it was open. Please annotate it again.")
    database = context.node.database
    with database.read() as session:
        current_row = get_annotations(session, job.input_id).get(number)
    current = _build_saved_annotation(current_row)
    updated = form.apply_to(current, section_counts[number - 1])
    if updated == current:
        return
    if current_row and updated == SavedAnnotation():
        delete_annotation(database, current_row, job.id, context.user_name, context.client_address)
        return
    row = Annotation(
        input_id=job.input_id,
        number=number,
        images=len(job.input.images),
        stacks=len(section_counts),
        unusable=updated.unusable,
        restorable=updated.unusable and updated.boundaries is not None,
        marked_by=context.user_name,
        **(asdict(updated.boundaries) if updated.boundaries else {}),
    )
    save_annotation(database, row, job.id, context.client_address, expected=current_row)


def _build_saved_annotation(row: Annotation | None) -> SavedAnnotation:
    if row is None:
        return SavedAnnotation()
    has_boundaries = row.restorable or not row.unusable
    boundaries = StrataAnnotation(**row.sections) if has_boundaries else None
    return SavedAnnotation(boundaries, row.unusable)


def _count_sections(context: RequestContext, job: Job, number: int) -> tuple[list[int], str]:
    """Return the section count of each stack, or [0] and the error if they cannot be loaded.

    Raises HTTP 404 if there is no stack with this `number`.
    """
    load_error = ""
    try:
        images = context.console.image_cache.get_images(job)
        section_counts = [len(image.sections) for image in images if isinstance(image, Stack)]
    except (InputDeclinedError, OSError) as error:
        section_counts, load_error = [0], describe_error(error)
    if number > len(section_counts):
        raise HTTPException(HTTPStatus.NOT_FOUND, f"Job {job.id} has no stack {number}.")
    return section_counts, load_error


def _get_next_url(job: Job, number: int, stack_count: int) -> str:
    if number < stack_count:
        return f"/marking/{job.id}/{number + 1}"
    return f"/marking/next?before={job.id}"
