"""Searching for jobs."""

from collections.abc import Mapping, Sequence
from http import HTTPStatus

from fastapi import APIRouter, Request, Response

from db.job_queries import JobFilter, find_jobs, get_delivery_state, record_search
from db.tables import DeliveryState, Job, JobState
from models.errors import DermnodeError
from worker.analyses.registry import ANALYSES, get_analysis
from worker.console.auth import Viewer
from worker.console.search_forms import (
    PAGE_SIZE,
    BeforeId,
    PostedFields,
    SearchTerms,
    build_page_links,
    get_issuer,
    start_search,
)
from worker.console.templating import render_page
from worker.text.date_parsing import parse_date_range

router = APIRouter(prefix="/jobs")

_FIELD_NAMES = (
    *("text", "issuer", "no_issuer", "state", "kind"),
    *("delivery", "since", "until", "model"),
)


@router.post("")
def search_jobs(context: Viewer, posted_fields: PostedFields) -> Response:
    """Save the search terms and redirect to their results."""
    return start_search(context, "/jobs", posted_fields, _FIELD_NAMES)


@router.get("")
def show_jobs(
    request: Request, context: Viewer, terms: SearchTerms, before: BeforeId = None
) -> Response:
    """Show one page of matching jobs, newest first. The search is audited."""
    terms = {name: terms.get(name, "") for name in _FIELD_NAMES}
    jobs: Sequence[Job] = []
    try:
        job_filter, error_message = _parse_filter(terms), ""
    except DermnodeError as error:
        error_message = str(error)
    else:
        with context.node.database.read() as session:
            jobs = find_jobs(session, job_filter, PAGE_SIZE + 1, before)
        with context.node.database.write() as transaction:
            record_search(
                transaction, job_filter, jobs[:PAGE_SIZE], context.user_name, context.client_address
            )
    return render_page(
        request,
        "jobs.html",
        HTTPStatus.BAD_REQUEST if error_message else HTTPStatus.OK,
        jobs=[(job, get_delivery_state(job)) for job in jobs[:PAGE_SIZE]],
        terms=terms,
        error_message=error_message,
        job_states=JobState,
        analysis_titles={name: analysis.title for name, analysis in ANALYSES.items()},
        delivery_states=DeliveryState,
        links=build_page_links(request, jobs[PAGE_SIZE - 1].id if jobs[PAGE_SIZE:] else None),
    )


def _parse_filter(terms: Mapping[str, str]) -> JobFilter:
    since, until = parse_date_range(terms["since"], terms["until"])
    try:
        return JobFilter(
            state=JobState(terms["state"]) if terms["state"] else None,
            kind=get_analysis(terms["kind"]).name if terms["kind"] else None,
            text=terms["text"],
            model=terms["model"],
            delivery=DeliveryState(terms["delivery"]) if terms["delivery"] else None,
            since=since,
            until=until,
            issuer=get_issuer(terms),
        )
    except ValueError:
        raise DermnodeError("Choose the state and the delivery from their lists.") from None
