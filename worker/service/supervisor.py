"""Starting, restarting and stopping the child processes of `serve`."""

import logging
import signal
import time
from collections.abc import Iterable
from contextlib import suppress
from multiprocessing import get_context
from multiprocessing.connection import wait
from typing import Self

from db import recovery
from db.audit.events import Action
from models.errors import DermnodeError
from worker.config.policies import build_retry_policy
from worker.config.schema import Settings
from worker.node import Node, get_process_id
from worker.periodic import log_and_suppress_errors
from worker.process_roles import ProcessRole, list_role_analyses
from worker.service.roles import RoleFailed, RoleReady, RoleStatus, run_role

log = logging.getLogger(__name__)
_MIN_RESTART_INTERVAL_S = 1


class _ChildProcess:
    def __init__(self, role: str, settings: Settings) -> None:
        # The thread pools of onnxruntime and numba do not survive a fork.
        context = get_context("spawn")
        self.role, self.started_at = role, time.monotonic()
        self._status: RoleStatus | None = None
        self._status_pipe, writer = context.Pipe(duplex=False)
        arguments = role, settings, log.getEffectiveLevel(), writer
        self.process = context.Process(target=run_role, args=arguments)
        self.process.start()
        writer.close()
        log.info("started the %s as process %d", role, self.process.pid)

    def wait_for_status(self) -> RoleStatus | None:
        """Block until the process sends a message or exits. Return its latest message, if any."""
        with suppress(EOFError):
            self._status = self._status_pipe.recv()
        return self._status

    def is_ready(self) -> bool:
        """Return whether the process has reported that it accepts work, without blocking."""
        if self._status is None and self._status_pipe.poll():
            self.wait_for_status()
        return isinstance(self._status, RoleReady)

    def wait_for_exit_code(self) -> int:
        """Block until the process exits. A negative code is the signal that ended it."""
        self.process.join()
        return self.process.exitcode or 0


class Supervisor:
    """Runs one process for each role, or `settings.workers` for a role that analyses."""

    def __init__(self, node: Node, roles: Iterable[str], actor: str) -> None:
        self._settings, self._database, self._actor = node.settings, node.database, actor
        self._roles = list(dict.fromkeys(roles))
        self._children: list[_ChildProcess] = []

    def __enter__(self) -> Self:
        """Start the processes and wait until they are ready. Raises DermnodeError if one fails."""
        self._record_event(Action.START)
        try:
            for role in self._roles:
                for _ in range(self._settings.workers if list_role_analyses(role) else 1):
                    self._children.append(_ChildProcess(role, self._settings))
            for child in self._children:
                match child.wait_for_status():
                    case RoleFailed(error_message):
                        raise DermnodeError(error_message)
                    case None if (exit_code := child.wait_for_exit_code()) >= 0:
                        raise DermnodeError(
                            f"the {child.role} could not start (exit status {exit_code})"
                        )
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        """Give the processes `timing.shutdown_s` to finish, then requeue their leased work."""
        deadline = time.monotonic() + self._settings.timing.shutdown_s
        for child in self._children:
            child.process.terminate()
        for child in self._children:
            child.process.join(max(0, deadline - time.monotonic()))
            child.process.kill()
            child.process.join()
            self._release_leases(child)
        with log_and_suppress_errors("writing the stop audit record"):
            self._record_event(Action.STOP)

    def restart_exited_processes(self, timeout_s: float | None = None) -> None:
        """Wait up to `timeout_s` for a process to exit, and restart every one that has."""
        wait([child.process.sentinel for child in self._children], timeout_s)
        for index, child in enumerate(self._children):
            if wait([child.process.sentinel], 0):
                cause = self._describe_exit(child)
                log.error("restarting the %s: %s", child.role, cause)
                self._release_leases(child, crash_cause=cause)
                time.sleep(max(0, child.started_at + _MIN_RESTART_INTERVAL_S - time.monotonic()))
                self._children[index] = _ChildProcess(child.role, self._settings)

    def get_ready_roles(self) -> set[str]:
        """Return the roles that have a ready process. One that is restarting is not ready."""
        return {child.role for child in self._children if child.is_ready()}

    def _describe_exit(self, child: _ChildProcess) -> str:
        exit_code = child.wait_for_exit_code()
        if exit_code == -signal.SIGALRM:
            return f"it took longer than the limit of {self._settings.limits.task_s} s"
        if exit_code < 0:
            return f"its process was ended by {signal.Signals(-exit_code).name}"
        if isinstance(status := child.wait_for_status(), RoleFailed):
            return status.error_message
        return f"its process ended with status {exit_code}"

    def _release_leases(self, child: _ChildProcess, crash_cause: str | None = None) -> None:
        if child.role != ProcessRole.DELIVERY and not list_role_analyses(child.role):
            return
        max_attempts, policy = self._settings.limits.attempts, build_retry_policy(self._settings)
        with log_and_suppress_errors("releasing leases"), self._database.write() as transaction:
            for row in recovery.list_leased_work(transaction, get_process_id(child.process.pid)):
                if crash_cause is None:
                    recovery.recover_after_stop(transaction, row)
                else:
                    recovery.recover_after_crash(
                        transaction, row, crash_cause, max_attempts, policy
                    )

    def _record_event(self, action: Action) -> None:
        detail = f"{', '.join(self._roles)} on {get_process_id()}"
        self._database.record_event(action, actor=self._actor, detail=detail)
