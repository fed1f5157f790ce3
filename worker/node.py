"""A node's settings and open resources."""

import os
import socket
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path
from typing import Self

from db.database import Database
from models.errors import DermnodeError
from worker.config.loader import load_settings
from worker.config.schema import Settings
from worker.config.shared_routing import resolve_routing
from worker.storage.data_directory import DataDirectory
from worker.storage.model_store import ModelStore

SQLITE_FILE = "dermnode.db"


@dataclass(frozen=True)
class Node:
    """What each process or command opens once, at its entry point."""

    settings: Settings
    database: Database
    data_directory: DataDirectory
    models: ModelStore

    @classmethod
    def open(cls, settings: Settings) -> Self:
        """Open the node, creating its data directory and migrating its database as needed."""
        data_directory = DataDirectory(settings.data_dir)
        secret = settings.database_url
        url = secret.get_secret_value() if secret else f"sqlite:///{data_directory / SQLITE_FILE}"
        database = Database(url, settings.audit_key_dir)
        database.migrate()
        return cls(settings, database, data_directory, ModelStore(settings.data_dir))

    @classmethod
    def open_existing(cls, config: Path | None) -> Self:
        """Open a node that has run before, with the routing of the running `serve`.

        Raises DermnodeError if there is no database, where an empty answer would mislead.
        """
        settings = load_settings(config)
        if not settings.database_url and not (settings.data_dir / SQLITE_FILE).exists():
            raise DermnodeError(
                f"no node has run in {settings.data_dir}; use --config or DERMNODE_DATA_DIR"
            )
        node = cls.open(settings)
        return replace(node, settings=resolve_routing(settings, node.database))

    @property
    def lease_duration(self) -> timedelta:
        """The duration of a lease on a job or delivery batch, unless it is renewed."""
        return timedelta(seconds=self.settings.timing.lease_s)

    @property
    def lease_renewal_interval(self) -> timedelta:
        """How often a lease is renewed, so that it outlasts one failed renewal."""
        return self.lease_duration / 3


def get_process_id(pid: int | None = None) -> str:
    """Return `HOSTNAME:PID`, for `pid` or else the current process."""
    return f"{socket.gethostname()}:{pid or os.getpid()}"
