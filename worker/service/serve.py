"""The main process of `serve`: starts the roles and supervises them."""

import logging
import signal
from collections.abc import Sequence
from contextlib import suppress

from worker.audit.settings_changes import record_settings
from worker.config.log_setup import log_to_stderr
from worker.config.schema import Settings
from worker.node import Node
from worker.process_roles import ProcessRole
from worker.service.registration import register_service
from worker.service.supervisor import Supervisor

log = logging.getLogger(__name__)


def run_node(settings: Settings, roles: Sequence[str], actor: str) -> None:
    """Run the processes of `roles` until SIGTERM or SIGINT. Call it on the main thread."""
    log_to_stderr("serve")
    node = Node.open(settings)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), register_service(node) as registration:
        record_settings(node, actor)
        with Supervisor(node, roles, actor) as supervisor:
            try:
                registration.report_roles(supervisor.get_ready_roles())
                _log_configuration(settings, roles)
                while True:
                    supervisor.restart_exited_processes(timeout_s=1)
                    registration.report_roles(supervisor.get_ready_roles())
            finally:
                log.info("stopping")
                for signal_number in (signal.SIGTERM, signal.SIGINT):
                    signal.signal(signal_number, signal.SIG_IGN)


def _log_configuration(settings: Settings, roles: Sequence[str]) -> None:
    if ProcessRole.RECEIVER in roles:
        log.info("receiving as %s@%s:%d", settings.ae_title, settings.host, settings.port)
    if ProcessRole.CONSOLE in roles:
        log.info("console at %s", settings.console.url)
    for destination in settings.destinations:
        log.info("sending to %s%s", destination.peer, " is paused" if destination.paused else "")
    if not settings.destinations:
        log.warning("no destination: results stay here until one is set and they are resent")
    log.info("ready, with its data in %s", settings.data_dir)
