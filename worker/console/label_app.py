"""The application of `dermnode label`: the annotation page, with no node and no database."""

import os
import secrets
import threading
from collections.abc import Callable
from functools import lru_cache
from http import HTTPStatus
from pathlib import Path

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Request, Response
from starlette.background import BackgroundTask

from models.errors import DermnodeError
from models.images import Stack
from worker.console.annotation_form import (
    AnnotationPage,
    PostedAnnotation,
    SavedAnnotation,
    UndoUrl,
    redirect_after_save,
    render_annotation_page,
)
from worker.console.image_responses import encode_section
from worker.console.middleware import (
    create_base_app,
    get_session_cookie,
    redirect_to,
    set_session_cookie,
)
from worker.console.pending_forms import read_csrf_token
from worker.console.templating import render_page
from worker.datasets.manifests.strata import StrataRow, read_strata_manifest, save_annotation
from worker.datasets.stack_loading import load_display_stack

_FORBIDDEN_MESSAGE = "The link works once, in one browser. Run dermnode label again for a new one."


class LabelSession:
    """One run of `dermnode label`. The first browser that opens `link` is its only user."""

    def __init__(self, manifest: Path, on_finish: Callable[[], None]) -> None:
        """Raises InvalidManifestError. `on_finish` runs after the last response is sent."""
        self._manifest = manifest
        self._on_finish = on_finish
        self._numbers: dict[object, int] = {}
        """By `StrataRow.stack`. A stack keeps its number when rows are added, moved or deleted."""
        self._rows: dict[int, StrataRow] = {}
        """By number, in the order of the manifest when it was last read."""
        self._one_time_key: str | None = secrets.token_urlsafe(24)
        self._session_token = secrets.token_urlsafe(24)
        self._csrf_token = secrets.token_urlsafe(24)
        self._lock = threading.RLock()
        self._get_stack = lru_cache(4)(self._load_stack)
        self.link = f"/open/{self._one_time_key}"
        self._reload_rows()

    def create_app(self) -> FastAPI:
        """Build the application that serves this session."""
        router = APIRouter(dependencies=[Depends(self._require_session)])
        router.get("/")(self._show_list)
        router.get("/stacks/{number}")(self._show_stack)
        router.post("/stacks/{number}")(self._save_stack)
        router.get("/stacks/{number}/{index}.jpg")(self._get_section)
        router.post("/finish")(self._finish_session)
        app = create_base_app()
        app.get("/open/{key}")(self._open_session)
        app.include_router(router)
        return app

    def _open_session(self, request: Request, key: str) -> Response:
        self._reload_rows()
        with self._lock:
            if self._one_time_key and _is_same_token(key, self._one_time_key):
                self._one_time_key = None
            else:
                _require_token(get_session_cookie(request), self._session_token)
        return set_session_cookie(request, redirect_to(self._get_next_url()), self._session_token)

    async def _require_session(self, request: Request) -> None:
        _require_token(get_session_cookie(request), self._session_token)
        if request.method == "POST":
            _require_token(await read_csrf_token(request), self._csrf_token)

    def _show_list(self, request: Request, undo: UndoUrl = "") -> Response:
        self._reload_rows()
        return render_page(
            request,
            "manifest.html",
            manifest=self._manifest,
            rows=[(number, row, self._format_name(row)) for number, row in self._rows.items()],
            undo_url=undo,
            remaining_count=self._count_unannotated(),
            next_url=self._get_next_url(),
            csrf_token=self._csrf_token,
        )

    def _show_stack(self, request: Request, number: int, undo: UndoUrl = "") -> Response:
        self._reload_rows()
        return render_annotation_page(request, self._build_page(number, undo))

    def _build_page(self, number: int, undo_url: str = "") -> AnnotationPage:
        row = self._get_row(number)
        try:
            section_count, load_error = len(self._get_stack(number).sections), ""
        except (DermnodeError, OSError) as error:
            section_count, load_error = 0, str(error)
        return AnnotationPage(
            title=f"Stack {list(self._rows).index(number) + 1} of {len(self._rows)}",
            subtitle=f"{self._format_name(row)} · {self._count_unannotated()} left to annotate",
            csrf_token=self._csrf_token,
            section_url_template=f"/stacks/{number}/{{}}.jpg",
            next_url=self._get_next_url(number),
            list_url="/",
            section_count=section_count,
            load_error=load_error,
            saved=_build_saved_annotation(row),
            undo_url=undo_url,
        )

    def _save_stack(self, request: Request, number: int, form: PostedAnnotation) -> Response:
        try:
            section_count = len(self._get_stack(number).sections) if form.saves_boundaries else 0
            with self._lock:
                self._reload_rows()
                row = self._get_row(number)
                updated = form.apply_to(_build_saved_annotation(row), section_count)
                save_annotation(self._manifest, row, updated.boundaries, updated.unusable)
        except (DermnodeError, OSError) as error:
            return render_annotation_page(request, self._build_page(number), form, str(error))
        return redirect_after_save(request, form, self._get_next_url(number))

    def _get_section(self, number: int, index: int) -> Response:
        return encode_section(self._get_stack(number), index)

    def _finish_session(self, request: Request) -> Response:
        nonce = secrets.token_urlsafe()
        response = render_page(request, "finished.html", manifest=self._manifest, nonce=nonce)
        response.headers["Content-Security-Policy"] = (
            f"default-src 'none'; style-src 'nonce-{nonce}'; img-src data:; frame-ancestors 'none'"
        )
        response.background = BackgroundTask(self._on_finish)
        return response

    def _reload_rows(self) -> None:
        """Read the manifest again, since other programs may edit it."""
        with self._lock:
            self._rows = {
                self._numbers.setdefault(row.stack_key, len(self._numbers) + 1): row
                for row in read_strata_manifest(self._manifest)
            }

    def _get_row(self, number: int) -> StrataRow:
        if row := self._rows.get(number):
            return row
        raise HTTPException(HTTPStatus.NOT_FOUND, f"The manifest has no row for stack {number}.")

    def _load_stack(self, number: int) -> Stack:
        return load_display_stack(self._get_row(number))

    def _format_name(self, row: StrataRow) -> str:
        name = str(row.path).removeprefix(f"{self._manifest.parent}{os.sep}")
        return f"{name}, part {row.part}" if row.part else name

    def _count_unannotated(self) -> int:
        return sum(map(_is_unannotated, self._rows.values()))

    def _get_next_url(self, current_number: int = 0) -> str:
        """Return the URL of the next unannotated stack, else that of the list."""
        rows = self._rows
        numbers = list(rows)
        start = numbers.index(current_number) + 1 if current_number in rows else 0
        return next((f"/stacks/{n}" for n in numbers[start:] if _is_unannotated(rows[n])), "/")


def _build_saved_annotation(row: StrataRow) -> SavedAnnotation:
    surface_only = None if row.annotation else row.cells.get_ordinal("surface")
    return SavedAnnotation(row.annotation, row.unusable, surface_only)


def _is_unannotated(row: StrataRow) -> bool:
    return not (row.annotation or row.unusable)


def _is_same_token(token: str, expected: str) -> bool:
    return secrets.compare_digest(token.encode(), expected.encode())


def _require_token(token: str, expected: str) -> None:
    if not _is_same_token(token, expected):
        raise HTTPException(HTTPStatus.FORBIDDEN, _FORBIDDEN_MESSAGE)
