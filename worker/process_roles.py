"""The names of the roles that a process of `serve` can have."""

from enum import StrEnum

from models.modality import ImagingModality
from worker.analyses.registry import ANALYSES, select_analyses


class ProcessRole(StrEnum):
    """The fixed roles. The name of an analysis is a role too, which runs that analysis alone."""

    RECEIVER = "receiver"
    WORKER = "worker"
    """Runs every analysis."""
    DELIVERY = "delivery"
    SWEEPER = "sweeper"
    CONSOLE = "console"


ALL_ROLES = tuple(ProcessRole)


def list_role_names() -> list[str]:
    """Return every value that `--role` takes."""
    return [*ProcessRole, *ANALYSES]


def list_role_analyses(role: str) -> list[str]:
    """Return the analyses that a process in `role` runs."""
    return [name for name in ANALYSES if role in (name, ProcessRole.WORKER)]


def list_required_roles() -> list[str]:
    """Return the roles without which a node with default rules cannot return results."""
    analyses = [name for modality in ImagingModality for name in select_analyses(modality)]
    return [ProcessRole.RECEIVER, *analyses, ProcessRole.DELIVERY, ProcessRole.SWEEPER]
