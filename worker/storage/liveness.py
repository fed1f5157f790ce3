"""Whether a registered `serve` process still runs.

On its own host a file lock answers at once, also after SIGKILL. Other hosts use its heartbeat.
"""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from db.services import Service, list_services
from db.session import Session
from worker.analyses.registry import ANALYSES
from worker.process_roles import ProcessRole, list_required_roles


def get_lock_path(data_directory: Path, service_id: str) -> Path:
    """Return the file that the process locks while it runs."""
    return data_directory / "services" / f"{service_id}.lock"


@contextmanager
def hold_lock(path: Path) -> Iterator[None]:
    """Create `path`, and hold an exclusive lock on it until the block exits."""
    import fcntl  # POSIX only, and `worker.node` must be importable on Windows

    path.parent.mkdir(exist_ok=True)
    with path.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def probe_process(service: Service, data_directory: Path) -> bool | None:
    """Return whether the process exists, or None if only its heartbeat can tell."""
    if service.stopped:
        return False
    path = get_lock_path(data_directory, service.id)
    if service.host != socket.gethostname() or not path.exists():
        return None

    import fcntl

    try:
        with path.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass  # a starting process has just removed it, with its row
    return False


def is_running(service: Service, data_directory: Path) -> bool:
    """Return whether the process holds its lock or, on another host, has a recent heartbeat."""
    exists = probe_process(service, data_directory)
    return not service.is_expired if exists is None else exists


def find_missing_roles(session: Session, data_directory: Path) -> list[str]:
    """Return the required roles that no process on any host performs."""
    roles = {
        role
        for service in list_services(session)
        if is_running(service, data_directory)
        for role in service.roles
    }
    if ProcessRole.WORKER in roles:
        roles |= ANALYSES.keys()
    return [role for role in list_required_roles() if role not in roles]
