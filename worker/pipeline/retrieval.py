"""Retrieves series from a PACS. Their instances then follow the usual pipeline."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from datetime import date
from enum import StrEnum
from typing import Any

from db import retrievals
from db.audit.events import Action, AuditOutcome
from dicom_node.net.handler import ScpHandler
from dicom_node.net.peer import Peer
from dicom_node.net.query_retrieve import (
    IncompleteRetrievalError,
    SeriesMatch,
    TruncatedResponseError,
    find_series,
    get_series,
    move_series,
)
from dicom_node.net.status import PeerError
from worker.node import Node
from worker.pipeline.store_handler import build_scp_config


@dataclass(frozen=True)
class RetrievalQuery:
    """The C-FIND matching keys; None matches everything."""

    accession: str | None = None
    patient_id: str | None = None
    since: date | None = None
    until: date | None = None
    issuer: str | None = None


class RetrievalState(StrEnum):
    """The outcome of retrieving one series."""

    FETCHED = "fetched"
    PRESENT = "present"
    """The node already had all of its instances."""
    FAILED = "failed"


@dataclass(frozen=True)
class Retriever:
    """Finds and retrieves series at one peer, and audits each request."""

    node: Node
    peer: Peer
    actor: str
    called_ae_title: str
    """The AE title that receives the instances, which may imply their modality."""
    store_handler: ScpHandler | None
    """If set, this process receives the series (C-GET); otherwise the receiver does (C-MOVE)."""

    def find_series(
        self, query: RetrievalQuery, modalities: Collection[str]
    ) -> tuple[list[SeriesMatch], str]:
        """Return the matching series, and why the list may be truncated ("" if it is not)."""
        subject = {
            name: getattr(query, name) or "" for name in ("patient_id", "issuer", "accession")
        }
        period = (f" since {query.since}" if query.since else "") + (
            f" until {query.until}" if query.until else ""
        )
        ae_title = self.node.settings.ae_title
        matches, truncation = [], ""
        try:
            with self._audit_failure(subject):
                series = find_series(self.peer, ae_title, modalities=modalities, **asdict(query))
                for match in series:
                    if not match.is_own_result:
                        matches.append(match)
        except TruncatedResponseError as error:
            truncation = str(error)
        with self.node.database.read() as session:  # not every archive returns the model name
            matches = [
                match
                for match in matches
                if not retrievals.is_own_result(session, match.study_uid, match.series_uid)
            ]
        detail = f"Searched{period}: {len(matches)} series."
        self.node.database.record_event(
            Action.FETCH, **self._build_audit_fields(subject), detail=detail
        )
        return matches, truncation

    def retrieve_series(self, match: SeriesMatch) -> RetrievalState:
        """Retrieve one series, unless the node has it already.

        Raises IncompleteRetrievalError if this series failed, and PeerError if the peer did.
        """
        subject = {"study_uid": match.study_uid, "series_uid": match.series_uid}
        if self._is_present(match):
            return RetrievalState.PRESENT
        with self.node.database.write() as transaction:
            retrievals.begin_retrieval(transaction, match.series_uid)
            detail = f"Asked for by {'C-GET' if self.store_handler else 'C-MOVE'}."
            transaction.record_event(
                Action.FETCH, **self._build_audit_fields(subject), detail=detail
            )
        with self._audit_failure(subject):
            self._transfer_series(match)
        with self.node.database.write() as transaction:
            retrievals.complete_retrieval(transaction, match.series_uid)
        return RetrievalState.FETCHED

    def _is_present(self, match: SeriesMatch) -> bool:
        with self.node.database.read() as session:
            series = match.study_uid, match.series_uid
            implies_modality = self.called_ae_title != self.node.settings.ae_title
            if implies_modality and retrievals.is_unrouted(session, *series):
                return False
            received_count = retrievals.count_received_instances(session, *series)
            if match.instance_count is None:
                return received_count > 0 and retrievals.is_complete(session, match.series_uid)
            return received_count >= match.instance_count

    def _transfer_series(self, match: SeriesMatch) -> None:
        calling_ae_title = self.node.settings.ae_title
        if self.store_handler:
            scp_config = replace(build_scp_config(self.node), ae_title=self.called_ae_title)
            get_series(self.peer, calling_ae_title, match, scp_config, self.store_handler)
        else:
            move_series(self.peer, calling_ae_title, match, self.called_ae_title)
        with self.node.database.read() as session:
            if not retrievals.count_received_instances(session, match.study_uid, match.series_uid):
                raise IncompleteRetrievalError(
                    "the archive reports success, but this node has none of it"
                )

    @contextmanager
    def _audit_failure(self, subject: dict[str, str]) -> Iterator[None]:
        try:
            yield
        except PeerError as error:
            failure = {"outcome": AuditOutcome.FAILURE, "detail": str(error)}
            self.node.database.record_event(
                Action.FETCH, **self._build_audit_fields(subject), **failure
            )
            raise

    def _build_audit_fields(self, subject: dict[str, str]) -> dict[str, Any]:
        return {"actor": self.actor, "peer": f"{self.peer.ae_title}@{self.peer.host}", **subject}
