"""Searching and exporting the trail for a user. Each is audited before it returns data."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from enum import StrEnum

from db.audit import query
from db.audit.events import Action, AuditOutcome
from db.audit.query import AuditFilter, RecordPage
from db.session import Session
from models.errors import DermnodeError
from worker.audit.serializers import ExportFormat, serialise_records
from worker.node import Node
from worker.text import date_parsing


class InvalidFilterError(DermnodeError):
    """A search term is malformed or ambiguous."""


def parse_audit_filter(node: Node, terms: Mapping[str, str | None]) -> AuditFilter:
    """Parse a user's search terms, keyed by the fields of `AuditFilter`, ignoring other keys.

    Raises InvalidFilterError, also if `issuer` is None and several use the patient ID.
    """

    def get_term(name: str) -> str:
        return (terms.get(name) or "").strip()

    if not re.fullmatch(r"[0-9]{0,18}", get_term("job")):
        raise InvalidFilterError("a job is given by its number")
    since, until = date_parsing.parse_date_range(get_term("since"), get_term("until"))
    with node.database.read() as session:
        issuer = _resolve_issuer(session, get_term("patient"), terms.get("issuer"))
        _check_model(node, session, get_term("model"))
    return AuditFilter(
        patient=get_term("patient"),
        issuer=issuer,
        accession=get_term("accession"),
        study=get_term("study"),
        job=int(get_term("job")) if get_term("job") else None,
        sender=get_term("sender"),
        actor=get_term("actor"),
        model=get_term("model"),
        action=_parse_choice(Action, "action", get_term("action")),
        outcome=_parse_choice(AuditOutcome, "outcome", get_term("outcome")),
        since=since,
        until=until,
    )


def search_records(
    node: Node,
    query_filter: AuditFilter,
    actor: str,
    peer: str = "",
    before: int | None = None,
    size: int = 50,
) -> RecordPage:
    """Return one page of matching records, and write a `read-audit` record."""
    with node.database.read() as session:
        page = query.get_page(session, query_filter, before, size)
    _record_access(node, Action.READ_AUDIT, query_filter, actor, peer, f"{len(page.records)} shown")
    return page


def export_records(
    node: Node, query_filter: AuditFilter, export_format: ExportFormat, actor: str, peer: str = ""
) -> Iterator[str]:
    """Write an `export-audit` record, and return chunks to write as UTF-8 with `newline=""`."""
    _record_access(node, Action.EXPORT_AUDIT, query_filter, actor, peer, f"as {export_format}")
    return serialise_records(
        query.stream_records(node.database, query_filter), export_format, node.settings
    )


def _record_access(
    node: Node, action: Action, query_filter: AuditFilter, actor: str, peer: str, summary: str
) -> None:
    node.database.record_event(
        action,
        actor=actor,
        peer=peer,
        patient_id=query_filter.patient,
        issuer=query_filter.issuer or "",
        accession=query_filter.accession,
        study_uid=query_filter.study,
        detail=f"{query_filter}: {summary}",
    )


def _parse_choice[Choice: StrEnum](choices: type[Choice], name: str, text: str) -> Choice | None:
    if not text:
        return None
    with suppress(ValueError):
        return choices(re.sub("[ _]", "-", text.lower()).replace("analyze", "analyse"))
    raise InvalidFilterError(f"{text!r} is not an {name}; there are {', '.join(choices)}")


def _resolve_issuer(session: Session, patient_id: str, issuer: str | None) -> str | None:
    if not patient_id:
        if issuer is not None:
            raise InvalidFilterError(
                "an issuer identifies a patient only together with a patient ID"
            )
        return None
    if issuer is not None:
        return issuer.strip()
    issuers = query.find_issuers(session, patient_id)
    if len(issuers) > 1:
        raise InvalidFilterError(
            f"this ID has several issuers; give one of {format_issuers(issuers)}"
        )
    return next(filter(None, issuers), None)


def format_issuers(issuers: Iterable[str]) -> str:
    """Return the issuers as quoted values of `--issuer`."""
    return ", ".join(f'"{issuer}"' if issuer else '"" (no issuer)' for issuer in issuers)


def _check_model(node: Node, session: Session, model: str) -> None:
    """A mistyped name must not look like a model without records."""
    if re.fullmatch(r"[0-9a-fA-F]*", model) or query.find_model_hashes(session, model):
        return
    cards = node.models.list_models().values()
    if not any(query.matches_label(model, card.label) for card in cards):
        raise InvalidFilterError(
            f"no model matches {model!r}, in the audit trail or `dermnode models list`"
        )
