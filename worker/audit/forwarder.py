"""Forwarding the trail to an audit repository. After a crash, some messages may be sent twice."""

import logging
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from db.audit.forwarding_cursor import acquire_lease, list_records_after
from db.base import get_utc_now
from db.errors import DatabaseUnavailableError
from dicom_node.net.tls import InvalidCertificateError, describe_connection_error
from worker.audit.aggregation import RecordAggregator, RecordGroup
from worker.audit.atna_messages import build_audit_message
from worker.audit.syslog import Repository
from worker.config.log_setup import describe_error
from worker.node import Node

log = logging.getLogger(__name__)
_BATCH_SIZE = 500
_POLL_INTERVAL_S = 1.0
_MAX_BACKOFF_S = 30.0


@contextmanager
def run_forwarder(node: Node) -> Iterator[None]:
    """Forward in a thread until the block exits. Only the holder of the lease sends."""
    stop = threading.Event()
    thread = threading.Thread(target=_run_loop, args=(node, stop), daemon=True, name="forwarding")
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def _run_loop(node: Node, stop: threading.Event) -> None:
    forwarder = Forwarder(node)
    failure_count = 0
    delay_s = 0.0
    while not stop.wait(delay_s):
        try:
            delay_s = 0 if forwarder.forward_batch() else _POLL_INTERVAL_S
        except Exception as error:  # noqa: BLE001  (forwarding must survive any error)
            if not failure_count:
                reason = (
                    describe_connection_error(error)
                    if isinstance(error, OSError)
                    else describe_error(error)
                )
                log.warning("cannot forward the audit trail, and will catch up: %s", reason)
            failure_count += 1
            delay_s = min(_POLL_INTERVAL_S * failure_count, _MAX_BACKOFF_S)
        else:
            if failure_count:
                log.info("forwarding the audit trail again")
            failure_count = 0
    if not failure_count:
        with suppress(OSError, InvalidCertificateError, DatabaseUnavailableError):
            forwarder.flush_and_release()


class Forwarder:
    """Reads, groups and sends records while it holds the forwarding lease."""

    _read_through: int | None
    _aggregator: RecordAggregator
    _unsent_groups: list[RecordGroup]

    def __init__(self, node: Node) -> None:
        audit, self._timing = node.settings.audit, node.settings.timing
        assert audit.repository
        self._repository = Repository(
            audit.repository, audit.tls.files, self._timing.peer_timeout_s
        )
        self._database = node.database
        self._ae_title = node.settings.ae_title
        self._owner = uuid.uuid4().hex
        self._renew_at = 0.0
        self._reset_position(None)

    def forward_batch(self) -> bool:
        """Send one batch. Returns whether more is waiting."""
        if time.monotonic() >= self._renew_at:
            self._renew_lease(self._timing.lease_s)
        if self._read_through is None:
            return False
        has_more = True
        if not self._unsent_groups:
            queried_at = get_utc_now()
            records = list_records_after(self._database, self._read_through, _BATCH_SIZE)
            for record in records:
                self._unsent_groups += self._aggregator.add_record(record)
                self._read_through = record.id
            has_more = len(records) == _BATCH_SIZE
            if not has_more:
                self._unsent_groups += self._aggregator.pop_idle_groups(queried_at)
        if self._unsent_groups:
            self._send_groups()
            self._renew_lease(self._timing.lease_s)
        return has_more

    def flush_and_release(self) -> None:
        """Send the open groups, so that the next forwarder repeats none, and release the lease."""
        self.forward_batch()
        if self._read_through is not None:
            self._unsent_groups += self._aggregator.pop_all_groups()
            if self._unsent_groups:
                self._send_groups()
            self._renew_lease(lease_s=0)

    def _send_groups(self) -> None:
        self._repository.send_messages(
            build_audit_message(group, self._ae_title) for group in self._unsent_groups
        )
        self._unsent_groups = []

    def _renew_lease(self, lease_s: float) -> None:
        sent_through = 0
        if self._read_through is not None and not self._unsent_groups:
            oldest_open_id = self._aggregator.get_oldest_open_id()
            sent_through = self._read_through if oldest_open_id is None else oldest_open_id - 1
        position = acquire_lease(self._database, self._owner, lease_s, sent_through)
        self._renew_at = time.monotonic() + lease_s / 3
        if position is None or self._read_through is None or position > self._read_through:
            self._reset_position(position)

    def _reset_position(self, position: int | None) -> None:
        """Continue after record `position`. None means that another forwarder has the lease."""
        self._read_through = position
        self._aggregator = RecordAggregator(self._timing.long_wait_s)
        self._unsent_groups = []
