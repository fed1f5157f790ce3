"""Search forms and pagination. Search terms stay on the server, out of URLs and browser history."""

from collections.abc import Collection, Mapping
from http import HTTPStatus
from typing import Annotated

from fastapi import Depends, HTTPException, Query, Request, Response

from models.errors import DermnodeError
from worker.console.auth import RequestContext, Viewer
from worker.console.middleware import redirect_to

PAGE_SIZE = 50
MAX_TERM_LENGTH = 200

BeforeId = Annotated[int | None, Query(ge=1, lt=2**63)]
"""The pagination cursor: only rows with a lower id are listed."""


async def _read_posted_fields(request: Request) -> dict[str, str]:
    return {name: str(value) for name, value in (await request.form()).items()}


PostedFields = Annotated[dict[str, str], Depends(_read_posted_fields)]


def start_search(
    context: RequestContext, path: str, fields: PostedFields, names: Collection[str]
) -> Response:
    """Save the `fields` with these `names` in the session, and redirect to `path` with the key."""
    terms = {name: _clean_term(fields[name]) for name in names if name in fields}
    return redirect_to(f"{path}?search={context.console.logins.save_search(context.login, terms)}")


def _get_search_terms(request: Request, context: Viewer, search: str = "") -> dict[str, str]:
    """Return the terms of a saved search, or those of a link such as /jobs?state=held."""
    if not search:
        return {name: _clean_term(value) for name, value in request.query_params.items()}
    if search not in context.login.searches:
        raise HTTPException(HTTPStatus.NOT_FOUND, "This search has expired. Please search again.")
    return context.login.searches[search]


SearchTerms = Annotated[dict[str, str], Depends(_get_search_terms)]


def get_issuer(terms: Mapping[str, str]) -> str | None:
    """Return the field `issuer`, "" if `no_issuer` is set, or None if neither is.

    Raises DermnodeError if both are set.
    """
    issuer = terms.get("issuer") or None
    if issuer and terms.get("no_issuer"):
        raise DermnodeError("give an issuer or choose IDs without an issuer, not both")
    return "" if terms.get("no_issuer") else issuer


def build_page_links(request: Request, before_id: int | None) -> dict[str, str | None]:
    """Return the queries of the `newest` and the `older` page, or None where there is none."""
    url = request.url.remove_query_params("before")
    return {
        "newest": f"?{url.query}" if "before" in request.query_params else None,
        "older": f"?{url.include_query_params(before=before_id).query}" if before_id else None,
    }


def _clean_term(term: str) -> str:
    if len(term) > MAX_TERM_LENGTH:
        message = f"A search term has {len(term)} characters; the limit is {MAX_TERM_LENGTH}."
        raise HTTPException(HTTPStatus.BAD_REQUEST, message)
    return term.replace("\0", "").strip()
