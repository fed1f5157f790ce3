"""Registering `serve` in the database, unless a running one routes results differently.

Any process may claim any job, so results would otherwise depend on which process claimed it.
"""

import logging
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime

from db.base import get_utc_now
from db.database import Transaction
from db.services import Service, list_services
from models.errors import DermnodeError
from worker.config.shared_routing import describe_destinations, dump_routing, find_differences
from worker.node import Node
from worker.periodic import log_and_suppress_errors, run_periodically
from worker.storage.liveness import get_lock_path, hold_lock, is_running, probe_process

log = logging.getLogger(__name__)
_POLL_INTERVAL_S = 0.2


class RoutingConflictError(DermnodeError):
    """A running process of the same database has other destinations, rules or senders."""


class Registration:
    """The row of this process in the `services` table."""

    def __init__(self, node: Node) -> None:
        self.id = uuid.uuid4().hex
        self._node, self._routing = node, dump_routing(node.settings)
        self._roles: list[str] = []
        self._stopped = False
        self._conflict: RoutingConflictError | None = None
        self._lock = threading.Lock()

    def insert_row(self) -> None:
        """Insert the row. Raises RoutingConflictError if a conflicting process runs.

        A process on another host counts as dead if its heartbeat is unchanged for its `lease_s`.
        An old timestamp is no proof: clocks differ, and the database may have been unavailable.
        """
        root = self._node.data_directory.root
        first_seen: dict[str, tuple[datetime, float]] = {}
        while True:
            with self._node.database.write() as transaction:
                must_wait = False
                for service in self._find_conflicts(transaction):
                    exists = probe_process(service, root)
                    if exists is False:
                        continue
                    if exists is None and service.id not in first_seen:
                        log.info(
                            "waiting up to %g s to see if %s runs", service.lease_s, service.host
                        )
                    first_observation = first_seen.setdefault(
                        service.id, (service.heartbeat_at, time.monotonic())
                    )
                    heartbeat_at, start_time = first_observation
                    if exists or service.heartbeat_at != heartbeat_at:
                        raise self._build_error(service)
                    must_wait |= time.monotonic() - start_time < service.lease_s
                if not must_wait:
                    for service in list_services(transaction):
                        if service.id in first_seen or not is_running(service, root):
                            transaction.delete(service)
                            if probe_process(service, root) is False:
                                get_lock_path(root, service.id).unlink(missing_ok=True)
                    self._save_row(transaction)
                    return
            time.sleep(_POLL_INTERVAL_S)

    def send_heartbeat(self) -> None:
        """Update the row, or insert it again if it was deleted and no routing conflicts."""
        with self._lock, self._node.database.write() as transaction:
            is_registered = transaction.get(Service, self.id) is not None
            if not is_registered and (conflicts := self._find_conflicts(transaction)):
                self._conflict = self._build_error(conflicts[0])
            else:
                self._save_row(transaction)

    def report_roles(self, roles: Iterable[str]) -> None:
        """Publish the ready roles. Raise RoutingConflictError if this process was displaced."""
        if (names := sorted(set(roles))) != self._roles:
            self._roles = names
            with log_and_suppress_errors("reporting the roles"):
                self.send_heartbeat()
        if self._conflict:
            raise self._conflict

    def mark_stopped(self) -> None:
        """Mark the row as stopped. It keeps the routing for commands that run later."""
        self._stopped = True
        with log_and_suppress_errors("deregistering"):
            self.send_heartbeat()

    def _find_conflicts(self, transaction: Transaction) -> list[Service]:
        return [
            service
            for service in list_services(transaction)
            if not service.stopped and find_differences(self._routing, service.routing)
        ]

    def _save_row(self, transaction: Transaction) -> None:
        service = Service(
            id=self.id,
            host=socket.gethostname(),
            pid=os.getpid(),
            roles=self._roles,
            routing=self._routing,
            lease_s=self._node.settings.timing.lease_s,
            heartbeat_at=get_utc_now(),
            stopped=self._stopped,
        )
        transaction.merge(service)

    def _build_error(self, service: Service) -> RoutingConflictError:
        names = " and ".join(find_differences(self._routing, service.routing))
        return RoutingConflictError(
            f"process {service.pid} on {service.host} serves this database with other {names}: it"
            f" sends to {describe_destinations(service.routing)}, and this one would send to"
            f" {describe_destinations(self._routing)}. Give both the same settings, stop the"
            " other first, or give this one its own data_dir and database"
        )


@contextmanager
def register_service(node: Node) -> Iterator[Registration]:
    """Keep this process registered while the block runs. Raises RoutingConflictError."""
    registration = Registration(node)
    lock_path = get_lock_path(node.data_directory.root, registration.id)
    with hold_lock(lock_path):
        try:
            registration.insert_row()
            try:
                with run_periodically(
                    "sending a heartbeat", registration.send_heartbeat, node.lease_renewal_interval
                ):
                    yield registration
            finally:
                registration.mark_stopped()
        finally:
            lock_path.unlink(missing_ok=True)
