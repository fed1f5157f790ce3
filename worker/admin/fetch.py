"""The workflow of `fetch`: finds series in a PACS and retrieves them into the node."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import date, datetime, timedelta

from dicom_node.net.peer import Peer
from dicom_node.net.query_retrieve import (
    AmbiguousPatientError,
    IncompleteRetrievalError,
    SeriesMatch,
)
from dicom_node.net.status import PeerError
from models.errors import DermnodeError
from models.modality import ImagingModality
from models.progress import ProgressCallback, track_progress
from worker.config.peers import find_peer
from worker.config.routing import get_called_ae_titles
from worker.config.schema import Settings
from worker.node import Node
from worker.pipeline.retrieval import RetrievalQuery, RetrievalState, Retriever
from worker.pipeline.store_handler import open_store_handler
from worker.text.date_parsing import parse_date_range, parse_period


@dataclass(frozen=True)
class FetchReport:
    """The outcome of `fetch_series`."""

    rows: list[dict[str, object]]
    """One for each series, with the keys of `fetch --json`."""
    fetched_count: int
    errors: list[str]
    """Why series are missing, and the remedy."""


def parse_study_dates(since: str, until: str) -> tuple[date | None, date | None]:
    """Return the first and last study date, both inclusive and in local time."""
    now = datetime.now().astimezone()
    start, end = parse_date_range(since, until, now)
    if end and end > parse_period(until, now).start:
        end -= timedelta(microseconds=1)  # a period excludes its end
    return start.date() if start else None, end.date() if end else None


def resolve_archive(node: Node, file_settings: Settings, name: str) -> Peer:
    """Resolve `--from`: a destination of the file or of the running node, or else an address."""
    peer = find_peer(file_settings if file_settings.get_destination(name) else node.settings, name)
    if not isinstance(peer, Peer):
        raise DermnodeError("--from takes AET@HOST:PORT, or the name of a destination that has one")
    return peer


def fetch_series(
    node: Node,
    peer: Peer,
    query: RetrievalQuery,
    modality_codes: Collection[str],
    *,
    modality: ImagingModality | None,
    use_c_get: bool,
    actor: str,
    on_progress: ProgressCallback,
) -> FetchReport:
    """Retrieve the matching series that the node lacks. Raises DermnodeError if C-FIND fails.

    `modality_codes` are values of Modality (0008,0060). `modality` is what those series show.
    """
    title_by_modality = {
        value: title for title, value in get_called_ae_titles(node.settings).items()
    }
    called_ae_title = title_by_modality[modality]
    with open_store_handler(node) if use_c_get else nullcontext() as store_handler:
        retriever = Retriever(node, peer, actor, called_ae_title, store_handler)
        try:
            matches, truncation = retriever.find_series(query, modality_codes)
        except AmbiguousPatientError as error:
            raise DermnodeError(f"{error}; choose one with --issuer") from error
        except PeerError as error:
            remedy = f"It must be running, and let {node.settings.ae_title} query it"
            raise DermnodeError(f"cannot search {peer}: {error}. {remedy}") from error
        tracked_matches = track_progress("Fetching", matches, on_progress)
        rows = list(_retrieve_matches(retriever, tracked_matches))

    counts = Counter(row["state"] for row in rows)
    errors = []
    if failed_count := counts[RetrievalState.FAILED]:
        remedy = "run this again for them"
        if not (use_c_get or counts[RetrievalState.FETCHED]):
            remedy = (
                f"the node must be running, allow {peer.ae_title} to send, and be known there "
                f"as {called_ae_title}. With --get none of that is needed"
            )
        errors.append(f"{failed_count} of {len(rows)} series are missing; {remedy}")
    if truncation:
        errors.append(f"{truncation}; raise its limit, or fetch by --accession or --patient-id")
    return FetchReport(rows, counts[RetrievalState.FETCHED], errors)


def _retrieve_matches(
    retriever: Retriever, matches: Iterable[SeriesMatch]
) -> Iterator[dict[str, object]]:
    is_peer_available = True
    for match in matches:
        state, reason = RetrievalState.FAILED, "not tried"
        try:
            if is_peer_available:
                state, reason = retriever.retrieve_series(match), ""
        except IncompleteRetrievalError as error:
            reason = str(error)
        except PeerError as error:
            reason, is_peer_available = str(error), False
        yield {
            "study_uid": match.study_uid,
            "series_uid": match.series_uid,
            "modality": match.modality,
            "instances": match.instance_count,
            "state": state,
            "reason": reason,
        }
