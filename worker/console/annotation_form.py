"""The annotation page and its form, which the console and `dermnode label` share."""

from dataclasses import asdict, dataclass, fields, replace
from http import HTTPStatus
from typing import Annotated, Literal

from fastapi import Form, Query, Request, Response
from pydantic import BaseModel, PositiveInt
from starlette.datastructures import URL

from models.errors import DermnodeError
from models.strata.findings import StrataAnnotation
from worker.console.middleware import redirect_to
from worker.console.templating import render_page
from worker.datasets.manifests.strata import check_annotation

BoundaryField = PositiveInt | Literal["none", ""]
"""A section number. `none` is a stratum not reached or a surface above the stack; "" is unset."""

UndoUrl = Annotated[str, Query(pattern=r"^(/(marking/[0-9]+|stacks)/[0-9]+)?$")]
"""The page of the stack that the previous request flagged as unusable."""


@dataclass(frozen=True)
class SavedAnnotation:
    """The stored state of a stack. The unusable flag keeps `boundaries`, so it can be undone."""

    boundaries: StrataAnnotation | None = None
    unusable: bool = False
    surface_only: int | None = None
    """The `surface` cell of a manifest row that has no other boundary."""

    @property
    def version(self) -> str:
        """Equal for equal annotations, and empty for an unannotated stack."""
        sections = (
            asdict(self.boundaries).values()
            if self.boundaries
            else filter(None, [self.surface_only])
        )
        return "-".join([*map(str, sections), *(["unusable"] if self.unusable else [])])


class AnnotationForm(BaseModel):
    """The fields that the annotation page posts."""

    unusable: bool = False
    discard: bool = False
    """Delete the boundaries that an unusable stack has kept."""
    restore: bool = False
    """Clear the unusable flag."""
    version: str = ""
    """`SavedAnnotation.version` when the page was opened."""
    sections: int = 0
    """`AnnotationPage.section_count` when the page was opened."""
    images: int | None = None
    """`AnnotationPage.image_count` when the page was opened."""
    surface: BoundaryField = ""
    ve_start: BoundaryField = ""
    dej_start: BoundaryField = ""
    pd_start: BoundaryField = ""

    @property
    def saves_boundaries(self) -> bool:
        return not (self.unusable or self.discard or self.restore)

    def apply_to(self, current: SavedAnnotation, section_count: int) -> SavedAnnotation:
        """Return the annotation that replaces `current`.

        Raises DermnodeError if the boundaries are invalid, or `version` is not that of `current`.
        """
        if self.restore:
            return SavedAnnotation(current.boundaries)
        if self.saves_boundaries:
            updated = SavedAnnotation(self._parse_boundaries(section_count))
        else:
            updated = SavedAnnotation(None if self.discard else current.boundaries, unusable=True)
        if self.version != current.version and updated != current:
            raise DermnodeError("This stack's saved annotation changed while the page was open.")
        return updated

    def _parse_boundaries(self, section_count: int) -> StrataAnnotation:
        if section_count != self.sections:
            raise DermnodeError(
                f"The stack changed while it was open, from {self.sections} sections to "
                f"{section_count}. Please annotate it again."
            )
        values = (self.ve_start, self.dej_start, self.pd_start, self.surface)
        if "" in values:
            raise DermnodeError("Not all four boundaries are set.")
        boundaries = StrataAnnotation(
            *(None if isinstance(value, str) else value for value in values)
        )
        check_annotation(boundaries, section_count)
        return boundaries


PostedAnnotation = Annotated[AnnotationForm, Form()]


@dataclass(frozen=True)
class AnnotationPage:
    """The template values of one stack's annotation page."""

    title: str
    subtitle: str
    csrf_token: str
    section_url_template: str
    """Has {} for the 0-based index of a section."""
    next_url: str
    list_url: str
    section_count: int = 0
    image_count: int = 0
    """Of the whole series. More images may renumber its stacks."""
    load_error: str = ""
    """Why `section_count` is 0."""
    saved: SavedAnnotation = SavedAnnotation()
    saved_by: str = ""
    reserved_by: str | None = None
    """Another user who is annotating the same series."""
    undo_url: str = ""


def render_annotation_page(
    request: Request,
    page: AnnotationPage,
    rejected_form: AnnotationForm | None = None,
    error_message: str = "",
) -> Response:
    """Render the page, which posts to its own URL.

    After a failed save, it shows `error_message` and keeps the boundaries of `rejected_form`.
    """
    if page.section_count == 1:
        load_error = "A single section or a mosaic has no depths to annotate."
        page = replace(page, section_count=0, load_error=load_error)
    boundaries = asdict(page.saved.boundaries) if page.saved.boundaries else {}
    values = {name: section or "none" for name, section in boundaries.items()}
    if page.saved.surface_only:
        values["surface"] = page.saved.surface_only
    # Section numbers are meaningless once the stack has gained or lost images.
    if (
        rejected_form
        and rejected_form.saves_boundaries
        and rejected_form.sections == page.section_count
        and rejected_form.images in (None, page.image_count)
    ):
        names = {field.name for field in fields(StrataAnnotation)}
        values = rejected_form.model_dump(include=names)
    return render_page(
        request,
        "annotate.html",
        HTTPStatus.CONFLICT if rejected_form else HTTPStatus.OK,
        page=page,
        values=values,
        error_message=error_message,
        is_conflict=rejected_form is not None and rejected_form.version != page.saved.version,
    )


def redirect_after_save(request: Request, form: AnnotationForm, next_url: str) -> Response:
    """Redirect to `next_url`, or back to the same stack if `form` cleared its unusable flag."""
    if form.restore:
        return redirect_to(request.url.path)
    return redirect_to(add_undo_url(next_url, request.url.path if form.unusable else ""))


def add_undo_url(url: str, undo_url: str) -> str:
    """Return `url` with the query parameter `undo`, unless `undo_url` is empty."""
    return str(URL(url).include_query_params(undo=undo_url)) if undo_url else url
