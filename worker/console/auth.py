"""Login, roles and CSRF tokens. Every other page depends on `Viewer` or `Admin`."""

import hmac
import threading
from dataclasses import dataclass
from datetime import timedelta
from http import HTTPStatus
from typing import Annotated, Any, Self
from urllib.parse import urlencode

from fastapi import APIRouter, Depends, Form, HTTPException, Request, Response

from db.audit.events import Action, AuditOutcome
from db.authentication import Login, LoginService, LoginThrottledError, WrongPasswordError
from db.tables import AnalysisInput, Job
from db.users import UserRole, list_users
from worker.console.image_cache import ImageCache
from worker.console.middleware import (
    EarlyResponseError,
    get_cookie_name,
    get_session_cookie,
    redirect_to,
    set_session_cookie,
)
from worker.console.pending_forms import (
    PendingForm,
    get_return_url,
    is_local_url,
    read_csrf_token,
    read_pending_form,
    render_confirmation,
)
from worker.console.templating import render_page
from worker.node import Node

router = APIRouter()

FormText = Annotated[str, Form()]
PostedForm = Annotated[PendingForm | None, Depends(read_pending_form)]

_CSRF_PURPOSE = "forms"


@dataclass(frozen=True)
class ConsoleState:
    """The resources that all requests of one console process share."""

    node: Node
    logins: LoginService
    hashing_semaphore: threading.Semaphore
    """Limits concurrent password checks, which take 32 MB and a core each."""
    image_cache: ImageCache

    @classmethod
    def from_node(cls, node: Node) -> Self:
        idle_timeout = timedelta(minutes=node.settings.console.session_minutes)
        logins = LoginService(node.database, idle_timeout)
        return cls(node, logins, threading.Semaphore(2), ImageCache(node))


@dataclass(frozen=True)
class RequestContext:
    """One request of an authenticated user."""

    console: ConsoleState
    login: Login
    client_address: str

    @property
    def node(self) -> Node:
        return self.console.node

    @property
    def user_name(self) -> str:
        return self.login.user_name

    @property
    def is_admin(self) -> bool:
        return self.login.user.role == UserRole.ADMIN

    @property
    def csrf_token(self) -> str:
        return self.sign_token(_CSRF_PURPOSE)

    def sign_token(self, purpose: str) -> str:
        """Return an HMAC of `purpose` that is valid only in this session."""
        return hmac.new(self.login.secret.encode(), purpose.encode(), "sha256").hexdigest()[:32]

    def verify_token(self, token: str, purpose: str) -> bool:
        """Return whether `token` came from `sign_token(purpose)` in this session."""
        return hmac.compare_digest(token.encode(), self.sign_token(purpose).encode())

    def record_event(
        self, action: Action, subject: Job | AnalysisInput | None = None, **fields: Any
    ) -> None:
        """Write an audit record with this user as its actor, in a transaction of its own."""
        with self.node.database.write() as transaction:
            transaction.record_event(
                action, subject, actor=self.user_name, peer=self.client_address, **fields
            )


def _resume_session(request: Request, token: str) -> RequestContext | None:
    """Also stores the context in `request.state`, where `render_page` finds it."""
    console: ConsoleState = request.app.state.console
    login = console.logins.resume_session(token)
    context = RequestContext(console, login, _get_client_address(request)) if login else None
    request.state.context = context
    return context


def _require_login(request: Request, form: PostedForm) -> RequestContext:
    if context := _resume_session(request, get_session_cookie(request)):
        return context
    return_url = get_return_url(request)
    if return_url in ("/", "/logout"):
        raise EarlyResponseError(redirect_to("/login"))
    if form:
        raise EarlyResponseError(_render_login(request, HTTPStatus.UNAUTHORIZED, return_url, form))
    raise EarlyResponseError(redirect_to(f"/login?{urlencode({'then': return_url})}"))


async def _require_viewer(
    request: Request, context: Annotated[RequestContext, Depends(_require_login)], form: PostedForm
) -> RequestContext:
    if form and not context.verify_token(await read_csrf_token(request), _CSRF_PURPOSE):
        raise EarlyResponseError(render_confirmation(request, HTTPStatus.FORBIDDEN, form))
    return context


Viewer = Annotated[RequestContext, Depends(_require_viewer)]


def _require_admin(request: Request, context: Viewer) -> RequestContext:
    if not context.is_admin:
        detail = f"{request.method} {request.scope['route'].path} needs an admin"
        context.record_event(Action.REFUSE, outcome=AuditOutcome.FAILURE, detail=detail)
        raise HTTPException(HTTPStatus.FORBIDDEN, "Only an admin may do this.")
    return context


Admin = Annotated[RequestContext, Depends(_require_admin)]


@router.get("/login")
def show_login(request: Request, then: str = "/") -> Response:
    """Show the login form. `then` is the URL to open after it."""
    return _render_login(request, HTTPStatus.OK, then)


@router.post("/login")
def log_in(
    request: Request,
    name: FormText = "",
    password: FormText = "",
    then: FormText = "/",
    has_form: Annotated[bool, Form()] = False,
    encoded_fields: FormText = "",
) -> Response:
    """Start a session and redirect to `then`, or with `has_form` offer to post a form there."""
    return_url = then if is_local_url(then) else "/"
    form = PendingForm(return_url, encoded_fields) if has_form else None
    console: ConsoleState = request.app.state.console
    try:
        with console.hashing_semaphore:
            token = console.logins.log_in(name, password, _get_client_address(request))
    except (WrongPasswordError, LoginThrottledError) as error:
        is_throttled = isinstance(error, LoginThrottledError)
        status = HTTPStatus.TOO_MANY_REQUESTS if is_throttled else HTTPStatus.UNAUTHORIZED
        return _render_login(request, status, return_url, form, name, str(error))
    if form and _resume_session(request, token):
        return set_session_cookie(request, render_confirmation(request, HTTPStatus.OK, form), token)
    return set_session_cookie(request, redirect_to(return_url), token)


@router.post("/logout")
def log_out(request: Request, context: Viewer) -> Response:
    """End the session and delete its cookie."""
    context.console.logins.log_out(context.login, context.client_address)
    response = redirect_to("/login")
    response.delete_cookie(get_cookie_name(request))
    return response


def _render_login(
    request: Request,
    status: HTTPStatus,
    return_url: str,
    form: PendingForm | None = None,
    user_name: str = "",
    error_message: str = "",
) -> Response:
    with request.app.state.console.node.database.read() as session:
        has_users = bool(list_users(session))
    return render_page(
        request,
        "login.html",
        status,
        return_url=return_url,
        form=form,
        user_name=user_name,
        error_message=error_message,
        has_users=has_users,
    )


def _get_client_address(request: Request) -> str:
    return request.client.host if request.client else ""
