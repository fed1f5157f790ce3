"""What all pages share: host and origin checks, security headers, cookies and error pages."""

import re
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse, RedirectResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from db.errors import DatabaseError, DatabaseUnavailableError
from models.errors import DermnodeError
from worker.config.schema import is_loopback
from worker.console.templating import render_page

MAX_FORM_BYTES = 32_000
_MONITORING_PATHS = ("/healthz", "/readyz", "/metrics")
_PAGE_NOT_FOUND = HTTPStatus.NOT_FOUND, "There is no page at this URL."
_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class EarlyResponseError(Exception):
    """Raised by a dependency to send `response` instead of running the route."""

    def __init__(self, response: Response) -> None:
        super().__init__(response)
        self.response = response


def create_base_app() -> FastAPI:
    """Build an application with the static files, request checks and error pages, and no route."""
    app = FastAPI(openapi_url=None)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    app.middleware("http")(_apply_security_policy)
    for handler_key in (
        EarlyResponseError,
        HTTPException,
        RequestValidationError,
        DermnodeError,
        DatabaseError,
        OSError,
        HTTPStatus.INTERNAL_SERVER_ERROR,
    ):
        app.add_exception_handler(handler_key, _render_error)
    return app


def redirect_to(url: str) -> RedirectResponse:
    """Return an HTTP 303 response, which the browser follows with GET."""
    return RedirectResponse(url, HTTPStatus.SEE_OTHER)


def build_download_headers(file_name: str) -> dict[str, str]:
    """Return the headers of an attachment. `file_name` is not escaped."""
    return {"Content-Disposition": f'attachment; filename="{file_name}"'}


def get_cookie_name(request: Request) -> str:
    """Return a name that includes the port, since all nodes of a host share its cookies."""
    return f"dermnode-{request.url.port or request.url.scheme}"


def get_session_cookie(request: Request) -> str:
    """Return the session token, or "" if the request has none."""
    return request.cookies.get(get_cookie_name(request), "")


def set_session_cookie(request: Request, response: Response, token: str) -> Response:
    """Add the cookie to `response`, and return that."""
    is_https = request.url.scheme == "https"
    response.set_cookie(
        get_cookie_name(request), token, httponly=True, samesite="strict", secure=is_https
    )
    return response


async def _apply_security_policy(
    request: Request, call_next: Callable[[Request], Awaitable[Response]]
) -> Response:
    response = _reject_if_invalid(request) or await call_next(request)
    for name, value in _SECURITY_HEADERS.items():
        response.headers.setdefault(name, value)
    is_static = request.scope["path"].startswith("/static/")
    response.headers["Cache-Control"] = "no-cache" if is_static else "no-store"
    return response


def _reject_if_invalid(request: Request) -> Response | None:
    scheme, host = request.scope["scheme"], request.headers.get("host", "")
    host_match = re.fullmatch(r"\[?([\w.-]+|[\da-fA-F:]+(?=\]))\]?(:\d{1,5})?", host)
    # Prevents DNS rebinding. With TLS, the browser's certificate check does that.
    allows_any_host = scheme == "https" or request.scope["path"] in _MONITORING_PATHS
    if not host_match or not (allows_any_host or is_loopback(host_match[1].lower())):
        message = "Without TLS, the Host header must be localhost or a loopback address."
        return PlainTextResponse(message, HTTPStatus.MISDIRECTED_REQUEST)
    if request.method == "POST":
        expected_origin = f"{scheme}://{host}"
        if request.headers.get("origin", expected_origin) != expected_origin:
            return PlainTextResponse("This form came from another site.", HTTPStatus.FORBIDDEN)
        content_length = int(request.headers.get("content-length", 0))
        if content_length > MAX_FORM_BYTES or "transfer-encoding" in request.headers:
            message = f"A form needs a Content-Length of at most {MAX_FORM_BYTES} bytes."
            return PlainTextResponse(message, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
    return None


def _render_error(request: Request, error: Exception) -> Response:
    match error:
        case EarlyResponseError():
            return error.response
        case HTTPException(detail=HTTPStatus.NOT_FOUND.phrase):
            status, message = _PAGE_NOT_FOUND
        case RequestValidationError() if error.errors()[0]["loc"][0] == "path":
            status, message = _PAGE_NOT_FOUND
        case HTTPException():
            status, message = HTTPStatus(error.status_code), error.detail
        case RequestValidationError():
            violation = error.errors()[0]
            status, message = HTTPStatus.BAD_REQUEST, f"{violation['loc'][-1]}: {violation['msg']}."
        case DatabaseUnavailableError():
            status, message = HTTPStatus.SERVICE_UNAVAILABLE, str(error)
        case DermnodeError() | DatabaseError():
            status, message = HTTPStatus.CONFLICT, str(error)
        case OSError():
            status = HTTPStatus.SERVICE_UNAVAILABLE
            message = f"A file could not be read or written: {error.strerror}."
        case _:
            status, message = HTTPStatus.INTERNAL_SERVER_ERROR, "The node's log has the details."
    return render_page(request, "error.html", status, status=status, message=message)
