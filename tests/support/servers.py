"""Real PostgreSQL and Redis servers on loopback, which tests may stop, kill and start again."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

import pytest

from tests.support.requirements import find_free_port, require_executable, require_module


def wait_until(condition, timeout_s=120, description=None):
    """Poll until `condition()` is true and return its value. Fails after `timeout_s`."""
    start_time = time.monotonic()
    while not (value := condition()):
        elapsed_s = time.monotonic() - start_time
        assert elapsed_s < timeout_s, f"timed out waiting for {description or condition}"
        time.sleep(min(0.03 + elapsed_s / 10, 1))  # back off, to leave the CPU to the servers
    return value


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Server:
    """A child process with a free port and a temporary directory. Subclasses define `start`."""

    process = None

    def __init__(self):
        self.port = find_free_port()
        self.directory = Path(tempfile.mkdtemp(prefix="dermnode-test-"))

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.directory)

    def stop(self):
        self.process.send_signal(self.stop_signal)
        self.process.wait()


class Redis(Server):
    stop_signal = signal.SIGKILL

    @property
    def url(self):
        return f"redis://127.0.0.1:{self.port}/0"

    def start(self):
        command = [
            require_executable("redis-server"),
            "--bind",
            "127.0.0.1",
            "--port",
            str(self.port),
        ]
        self.process = subprocess.Popen(
            [*command, "--save", ""], cwd=self.directory, stdout=subprocess.DEVNULL
        )
        wait_until(lambda: is_listening(self.port), description="Redis")


class Postgres(Server):
    stop_signal = signal.SIGQUIT  # immediate shutdown

    def __init__(self):
        super().__init__()
        self.psycopg = require_module("psycopg")
        # PostgreSQL refuses to run as root.
        self.popen_options = {
            "user": "postgres" if os.geteuid() == 0 else None,
            "cwd": self.directory,
        }
        initdb = require_executable("initdb")
        shutil.chown(self.directory, self.popen_options["user"] or os.geteuid())
        options = ["-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C.UTF-8", "--no-sync"]
        subprocess.run(
            [initdb, *options, "data"], check=True, capture_output=True, **self.popen_options
        )

    def start(self):
        wait_until(self._try_start, description="PostgreSQL")

    def _try_start(self):
        if self.process is None or self.process.poll() is not None:
            options = ["-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
            self.process = subprocess.Popen(
                [require_executable("postgres"), *options],
                stderr=subprocess.DEVNULL,
                **self.popen_options,
            )
        try:
            self._connect().close()
        except self.psycopg.OperationalError:
            return False
        return True

    def _connect(self):
        return self.psycopg.connect(
            host="127.0.0.1", port=self.port, user="postgres", autocommit=True
        )

    def create_database(self, template="template1"):
        """Return the URL of a new database. `template` may be the URL of an unused one."""
        name = f"test_{uuid.uuid4().hex}"
        with self._connect() as connection:
            connection.execute(f"CREATE DATABASE {name} TEMPLATE {template.rpartition('/')[2]}")
        return f"postgresql://postgres@127.0.0.1:{self.port}/{name}"


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture
def postgres_url(postgres):
    return postgres.create_database()


@pytest.fixture
def redis_url():
    with Redis() as server:
        yield server.url


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'dermnode.db'}"
    return request.getfixturevalue("postgres_url")
