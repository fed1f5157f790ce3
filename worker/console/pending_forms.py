"""Forms posted without a valid session, which the user can resubmit after logging in.

The fields are kept in hidden inputs, so an anonymous request stores nothing on the server.
"""

import re
from dataclasses import dataclass
from http import HTTPStatus
from urllib.parse import parse_qsl, urlencode

from fastapi import Request, Response

from worker.console.templating import render_page

_CSRF_FIELD = "ticket"
_LOCAL_URL = re.compile(r"(/|(/[\w-][\w.-]*)+)(\?[\w.%&=+~-]*)?", re.ASCII)
_DESCRIPTIONS = (
    (r"/marking/(\d+)/(\d+)", r"Save the annotation of job \1, stack \2"),
    (r"/marking/export", "Export the annotations"),
    (r"/jobs/(\d+)/retry", r"Send the unsent objects of job \1"),
    (r"/jobs/(\d+)/reanalyze", r"Analyse job \1 again"),
    (r"/jobs/(\d+)/resend", r"Resend the results of job \1"),
    (r"/jobs/(\d+)/withdraw", r"Withdraw the results of job \1"),
    (r"/models/(\w{1,12})\w*/activate", r"Activate model \1"),
    (r"/jobs", "Search the jobs"),
    (r"/audit", "Search the audit trail"),
    (r"/audit/export", "Export the audit trail"),
    (r"/logout", "Log out"),
)


@dataclass(frozen=True)
class PendingForm:
    """A posted form that has not been applied."""

    url: str
    encoded_fields: str
    """URL-encoded, without the CSRF token."""

    @property
    def fields(self) -> list[tuple[str, str]]:
        return parse_qsl(self.encoded_fields, keep_blank_values=True)

    @property
    def description(self) -> str:
        for pattern, template in _DESCRIPTIONS:
            if match := re.fullmatch(pattern, self.url):
                return match.expand(template)
        return self.url


async def read_pending_form(request: Request) -> PendingForm | None:
    """Return the form of a POST request, or None for any other method."""
    if request.method != "POST":
        return None
    fields = (await request.form()).multi_items()
    encoded_fields = urlencode([(name, value) for name, value in fields if name != _CSRF_FIELD])
    return PendingForm(get_return_url(request), encoded_fields)


async def read_csrf_token(request: Request) -> str:
    """Return the CSRF token of the posted form, or "" if it has none."""
    return str((await request.form()).get(_CSRF_FIELD, ""))


def render_confirmation(request: Request, status: HTTPStatus, form: PendingForm) -> Response:
    """Offer to resubmit `form`. It is never replayed, since another user may have logged in."""
    return render_page(request, "resubmit.html", status, form=form)


def get_return_url(request: Request) -> str:
    """Return the path and query of `request`, less the search key, which is per session."""
    url = request.url.remove_query_params("search")
    return_url = f"{url.path}?{url.query}" if url.query else url.path
    return return_url if is_local_url(return_url) else "/"


def is_local_url(url: str) -> bool:
    """Return whether `url` is a path of this origin, and so a safe redirect target."""
    return _LOCAL_URL.fullmatch(url) is not None
