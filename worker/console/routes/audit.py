"""Searching and exporting the audit trail."""

from collections.abc import Mapping
from dataclasses import fields
from http import HTTPStatus
from typing import Annotated

from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import StreamingResponse

from db.audit.events import Action, AuditOutcome
from db.audit.query import AuditFilter, RecordPage
from db.base import get_utc_now
from models.errors import DermnodeError
from worker.audit import search
from worker.audit.serializers import ExportFormat
from worker.console.auth import Admin
from worker.console.middleware import build_download_headers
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
from worker.node import Node

router = APIRouter(prefix="/audit")

_FIELD_NAMES = [*(field.name for field in fields(AuditFilter)), "no_issuer"]


@router.post("")
def search_records(context: Admin, posted_fields: PostedFields) -> Response:
    """Save the search terms and redirect to their results."""
    return start_search(context, "/audit", posted_fields, _FIELD_NAMES)


@router.get("")
def show_records(
    request: Request, context: Admin, terms: SearchTerms, before: BeforeId = None
) -> Response:
    """Show one page of matching records. The read is audited."""
    node = context.node
    try:
        audit_filter, error_message = _parse_filter(node, terms), ""
    except DermnodeError as error:
        page, error_message = RecordPage([], None), str(error)
    else:
        page = search.search_records(
            node, audit_filter, context.user_name, context.client_address, before, PAGE_SIZE
        )
    return render_page(
        request,
        "audit.html",
        HTTPStatus.BAD_REQUEST if error_message else HTTPStatus.OK,
        records=page.records,
        terms={name: terms.get(name, "") for name in _FIELD_NAMES},
        error_message=error_message,
        actions=sorted(Action),
        outcomes=AuditOutcome,
        links=build_page_links(request, page.next_before),
    )


@router.post("/export")
def export_records(
    context: Admin, posted_fields: PostedFields, format: Annotated[ExportFormat, Form()]
) -> Response:
    """Stream all matching records as a file. The export is audited."""
    audit_filter = _parse_filter(context.node, posted_fields)
    chunks = search.export_records(
        context.node, audit_filter, format, context.user_name, context.client_address
    )
    headers = build_download_headers(f"audit-{get_utc_now():%Y%m%d-%H%M%S}.{format}")
    return StreamingResponse(chunks, media_type=format.media_type, headers=headers)


def _parse_filter(node: Node, terms: Mapping[str, str]) -> AuditFilter:
    return search.parse_audit_filter(node, {**terms, "issuer": get_issuer(terms)})
