"""The checks of `dermnode doctor`. Each reports its result and, if needed, a remedy."""

import os
import socket
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from urllib.parse import urlsplit

from pydicom.uid import UID

from db.errors import DatabaseError
from db.health import get_health
from db.services import list_services
from db.tables import JobState
from dicom_node.io.dicom_file import ObjectType
from dicom_node.net.peer import Peer
from dicom_node.net.presentation_contexts import RESULT_CLASSES, STORAGE_COMMITMENT
from dicom_node.net.store_scu import find_unaccepted_classes, send_echo
from dicom_node.net.tls import create_server_context, describe_connection_error
from dicom_node.series.modality_detection import ANALYSED_CLASSES
from models.bundle import ModelBundle
from models.progress import ignore_progress
from worker.analyses.registry import ANALYSES, find_unmet_criterion
from worker.audit.syslog import Repository
from worker.backup.verify import find_damaged_files
from worker.config.schema import Destination, Settings, is_loopback
from worker.config.shared_routing import (
    describe_destinations,
    dump_routing,
    find_differences,
    resolve_routing,
)
from worker.errors import REPORTABLE_ERRORS
from worker.messaging.broker import DELIVERY_QUEUE, Broker
from worker.node import Node
from worker.storage.data_directory import DataDirectory
from worker.storage.liveness import find_missing_roles, is_running
from worker.storage.model_store import ModelStore

_WILDCARD_TO_LOOPBACK = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class CheckStatus(StrEnum):
    """Only `FAILED` makes the command exit with an error."""

    OK = "ok"
    WARNING = "warning"
    """The node works, though perhaps not as intended."""
    FAILED = "failed"


@dataclass(frozen=True)
class Check:
    """The outcome of one named check."""

    name: str
    status: CheckStatus
    detail: str


type CheckResult = tuple[CheckStatus, str]


def run_diagnostics(settings: Settings, verify_checksums: bool = True) -> Iterator[Check]:
    """Run all checks concurrently, so that unresponsive peers share one timeout."""
    probes: dict[str, Callable[[Settings], CheckResult]] = {
        "settings": _check_settings,
        "disk": _check_disk,
        "database": _check_database,
        "stored files": partial(_check_files, verify_checksums),
        "processes": _check_processes,
        "broker": _check_broker,
        **{
            f"{analysis_name} model": partial(_check_model, analysis_name)
            for analysis_name in ANALYSES
        },
        "receiver": _check_receiver,
        **{
            f"destination {destination.name}": partial(_check_destination, destination)
            for destination in settings.destinations
        },
        **({"audit repository": _check_repository} if settings.audit.repository else {}),
    }
    with ThreadPoolExecutor(len(probes)) as pool:
        yield from pool.map(lambda name: run_check(name, partial(probes[name], settings)), probes)


def add_served_destinations(settings: Settings) -> Settings:
    """Return `settings`, with the routing of `serve --send-to` if it has no destinations."""
    if not settings.destinations:
        # The checks report why the database cannot be opened.
        with suppress(DatabaseError, OSError), closing(Node.open(settings).database) as database:
            return resolve_routing(settings, database)
    return settings


def run_check(name: str, probe: Callable[[], CheckResult]) -> Check:
    """Call `probe`, turning a reportable error or OSError into a failed check."""
    try:
        return Check(name, *probe())
    except (*REPORTABLE_ERRORS, OSError) as error:
        return Check(name, CheckStatus.FAILED, str(error))


def _check_settings(settings: Settings) -> CheckResult:
    for tls in filter(None, (settings.tls, settings.console.tls)):
        create_server_context(tls.files)
    if not settings.destinations:
        return (
            CheckStatus.WARNING,
            "there are no [[destinations]], so results go only where `serve --send-to` says",
        )
    if not (settings.tls or is_loopback(settings.host)):
        return CheckStatus.WARNING, "images cross the network unencrypted; [tls] would protect them"
    return CheckStatus.OK, "valid"


def _check_disk(settings: Settings) -> CheckResult:
    directory = DataDirectory(settings.data_dir)
    if not os.access(directory.spool_directory, os.W_OK):
        return CheckStatus.FAILED, f"this user cannot write to {directory.spool_directory}"
    free_mb, min_free_mb = directory.get_free_bytes() // 10**6, settings.limits.free_disk_mb
    detail = f"{free_mb / 1000:,.1f} GB free in {directory.root}"
    if free_mb < min_free_mb:
        return CheckStatus.FAILED, f"{detail}; images are refused below {min_free_mb / 1000:,g} GB"
    return CheckStatus.OK, detail


def _check_database(settings: Settings) -> CheckResult:
    """Also checks the audit key, without which every instance is refused."""
    with closing(Node.open(settings).database) as database, database.read() as session:
        health = get_health(session)
        if not database.chain.has_key(session.connection()):
            database.chain.load_verified_mac(session.connection())  # raises, and says what to do
    product = "SQLite" if database.engine.name == "sqlite" else "PostgreSQL"
    stalled_counts = {
        "held jobs": health.jobs[JobState.HELD],
        "failed jobs": health.jobs[JobState.FAILED],
        "parked deliveries": sum(destination.parked for destination in health.destinations),
        **{
            f"objects for {destination.name}, which is not in the settings": destination.pending
            for destination in health.destinations
            if not settings.get_destination(destination.name)
        },
    }
    if stalled := ", ".join(
        f"{label}: {count:,}" for label, count in stalled_counts.items() if count
    ):
        return CheckStatus.WARNING, f"{product}; {stalled}; see `dermnode jobs list`"
    url = database.engine.url
    is_remote = url.host and not is_loopback(url.host)
    if is_remote and "sslmode" not in url.query:
        return (
            CheckStatus.WARNING,
            f"{url.host} is not verified; add ?sslmode=verify-full to the URL",
        )
    return CheckStatus.OK, f"{product}; jobs: {sum(health.jobs.values()):,}"


def _check_files(verify_checksums: bool, settings: Settings) -> CheckResult:
    node = Node.open(settings)
    with closing(node.database):
        damaged = find_damaged_files(node, ignore_progress, verify_checksums)
    if damaged:
        return CheckStatus.FAILED, (
            f"missing or damaged: {len(damaged):,}, such as {', '.join(damaged[:5])};"
            f" copy them from a backup to the same paths in {node.data_directory.root}"
        )
    return CheckStatus.OK, "all match their SHA-256" if verify_checksums else "all exist"


def _check_processes(settings: Settings) -> CheckResult:
    with closing(Node.open(settings).database) as database, database.read() as session:
        running = [row for row in list_services(session) if is_running(row, settings.data_dir)]
        missing_roles = find_missing_roles(session, settings.data_dir)
    if not running:
        return CheckStatus.WARNING, "none is running; `dermnode serve` starts the node"
    if names := find_differences(dump_routing(settings), running[0].routing):
        return CheckStatus.WARNING, (
            f"the running node has other {' and '.join(names)}, and sends to"
            f" {describe_destinations(running[0].routing)}; stop it on every host to change that"
        )
    if missing_roles:
        return CheckStatus.WARNING, f"no process has the role {', '.join(missing_roles)}"
    return CheckStatus.OK, "every role is running"


def _check_broker(settings: Settings) -> CheckResult:
    with Broker(settings) as broker:
        broker.get_queue_length(DELIVERY_QUEUE)
    return (
        CheckStatus.OK,
        "Redis answers" if settings.broker_url else "queues in the data directory",
    )


def _check_model(analysis_name: str, settings: Settings) -> CheckResult:
    directory = ModelStore(settings.data_dir).list_active_directories().get(analysis_name)
    if directory is None:
        return CheckStatus.WARNING, (
            "none is active, so any job that needs one is held; see `dermnode models add --help`"
        )
    card = ModelBundle.load(directory).card
    if criterion := find_unmet_criterion(card):
        return CheckStatus.WARNING, (
            f"{card.label} measures only phantoms, as {criterion};"
            f" see `dermnode train {analysis_name} --help`"
        )
    return CheckStatus.OK, card.label


def _check_receiver(settings: Settings) -> CheckResult:
    """Use plain TCP, not C-ECHO: the node need not be among its own allowed senders."""
    endpoint = f"{settings.host}:{settings.port}"
    address = _WILDCARD_TO_LOOPBACK.get(settings.host, settings.host), settings.port
    try:
        socket.create_connection(address, settings.timing.peer_timeout_s).close()
    except OSError as error:
        return (
            CheckStatus.WARNING,
            f"{endpoint}: {describe_connection_error(error)}; `dermnode serve` starts the node",
        )
    return CheckStatus.OK, f"{endpoint} is open"


def _check_destination(destination: Destination, settings: Settings) -> CheckResult:
    peer, timeout_s = destination.peer, settings.timing.peer_timeout_s
    send_echo(peer, settings.ae_title, timeout_s)
    warnings = []
    if isinstance(peer, Peer):
        required, optional = _list_required_classes(destination), _list_optional_classes(settings)
        refused = find_unaccepted_classes(
            peer, settings.ae_title, [*required, *optional], timeout_s
        )
        if names := [UID(uid).name for uid in required if uid in refused]:
            return CheckStatus.FAILED, (
                f"{peer} does not accept {', '.join(names)}; enable that there, "
                "or change this destination's `objects` or `commitment`"
            )
        warnings += [f"refuses {UID(uid).name}, which {optional[uid]}" for uid in refused]
        allowed = [sender.ae_title for sender in settings.senders]
        if destination.commitment and allowed and peer.ae_title not in allowed:
            warnings.append("is not among the [[senders]], so it cannot report its commitment")
    elif (url := urlsplit(peer.url)).scheme == "http" and not is_loopback(url.hostname or ""):
        warnings.append("is reached unencrypted")
    if destination.paused:
        warnings.append("is paused, so its results wait")
    if warnings:
        return CheckStatus.WARNING, f"{peer} answers, but {', and '.join(warnings)}"
    return CheckStatus.OK, f"{peer} answers"


def _list_required_classes(destination: Destination) -> list[str]:
    classes = {RESULT_CLASSES[object_type] for object_type in destination.object_types}
    return sorted(classes | {STORAGE_COMMITMENT} if destination.commitment else classes)


def _list_optional_classes(settings: Settings) -> dict[str, str]:
    """Return the purpose of each SOP class that a destination should also accept."""
    has_devices = any(sender.device for sender in settings.senders)
    return {
        RESULT_CLASSES[ObjectType.REJECTION]: "withdrawals and new revisions send",
        **dict.fromkeys(ANALYSED_CLASSES if has_devices else (), "a device may send"),
    }


def _check_repository(settings: Settings) -> CheckResult:
    audit = settings.audit
    assert audit.repository
    try:
        Repository(audit.repository, audit.tls.files, settings.timing.peer_timeout_s).send_messages(
            []
        )
    except OSError as error:
        return CheckStatus.FAILED, f"{audit.repository}: {describe_connection_error(error)}"
    return CheckStatus.OK, f"{audit.repository} answers"
