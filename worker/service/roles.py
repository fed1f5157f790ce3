"""The main function of each child process of `serve`. A role imports only what it needs."""

import os
import signal
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing import parent_process
from multiprocessing.connection import Connection

from worker.config.log_setup import log_to_stderr
from worker.config.numba_cache import set_numba_cache_directory
from worker.config.schema import Settings
from worker.errors import REPORTABLE_ERRORS
from worker.process_roles import ProcessRole, list_role_analyses


@dataclass(frozen=True)
class RoleReady:
    """The message that a process sends to its supervisor once it accepts work."""


@dataclass(frozen=True)
class RoleFailed:
    """The message that a process sends to its supervisor before it exits with an error."""

    error_message: str


type RoleStatus = RoleReady | RoleFailed


def run_role(role: str, settings: Settings, log_level: int, status_pipe: Connection) -> None:
    """Perform `role` until SIGTERM arrives or the parent exits, sending `RoleStatus` messages."""
    os.setpgid(0, 0)  # Ctrl-C must reach only `serve`, which stops its children in order
    log_to_stderr(role, log_level)
    set_numba_cache_directory(settings.data_dir)
    # The models have their own thread pools, with which BLAS's spinning threads would compete.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    try:
        _dispatch_role(role, settings, stop, lambda: status_pipe.send(RoleReady()))
    except REPORTABLE_ERRORS as error:
        status_pipe.send(RoleFailed(str(error)))
        sys.exit(1)


def _dispatch_role(
    role: str, settings: Settings, stop: threading.Event, on_ready: Callable[[], None]
) -> None:
    from db.session import configure_mappers
    from worker.node import Node

    node = Node.open(settings)
    configure_mappers()  # otherwise this delays the first study
    if role == ProcessRole.RECEIVER:
        from dicom_node.net.scp import run_scp
        from worker.pipeline.store_handler import build_scp_config, open_store_handler

        with open_store_handler(node) as handler, run_scp(build_scp_config(node), handler):
            on_ready()
            # With a timeout: a signal delivered to another thread does not interrupt `wait`.
            while not stop.wait(0.5):
                pass
    elif role == ProcessRole.SWEEPER:
        from worker.service.sweeper import run_sweeper

        run_sweeper(node, stop, on_ready)
    elif role == ProcessRole.CONSOLE:
        from worker.console.app import serve_console

        serve_console(node, stop, on_ready)
    else:
        from worker.service.tasks import run_analysis_worker, run_delivery_worker

        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # until Celery installs its handler
        if role == ProcessRole.DELIVERY:
            run_delivery_worker(node, on_ready)
        else:
            run_analysis_worker(node, list_role_analyses(role), on_ready)


def _exit_with_parent() -> None:
    if parent := parent_process():
        parent.join()
        os._exit(1)
