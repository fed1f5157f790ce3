"""The Celery application, on Redis or on the file system. A message carries only a row ID."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from celery import Celery
from kombu.connection import Connection
from kombu.exceptions import KombuError

from dicom_node.net.tls import create_client_context, describe_connection_error
from models.errors import DermnodeError
from worker.config.schema import Settings, TlsFiles

_TIMEOUT_S = 5
DELIVERY_QUEUE = "delivery"
"""Each analysis has a queue too, under its own name."""


class BrokerUnavailableError(DermnodeError):
    """The broker cannot be reached. Due rows stay in SQL until it can."""


def get_task_name(queue: str) -> str:
    """Return the Celery task that consumes this queue."""
    return "deliver" if queue == DELIVERY_QUEUE else "analyse"


class Broker:
    """One connection to the broker. Its methods raise BrokerUnavailableError."""

    def __init__(self, settings: Settings) -> None:
        self.app = Celery("dermnode", set_as_current=False, fixups=[])
        self.app.conf.update(
            accept_content=["json"],
            task_ignore_result=True,
            task_publish_retry=False,
            broker_connection_max_retries=None,
            broker_connection_retry_on_startup=True,
            worker_enable_remote_control=False,
            worker_hijack_root_logger=False,
            worker_prefetch_multiplier=1,
        )
        if settings.broker_url:
            self.app.conf.broker_url = settings.broker_url.get_secret_value()
            if settings.broker_url.get_secret_value().startswith("rediss"):
                self.app.conf.broker_use_ssl = _build_tls_options(settings.broker_tls or TlsFiles())
            self.app.conf.broker_transport_options = {
                "global_keyprefix": "dermnode:",
                "socket_timeout": _TIMEOUT_S,
                "socket_connect_timeout": _TIMEOUT_S,
                "socket_keepalive": True,
                "visibility_timeout": 2 * settings.limits.task_s,
            }
        else:
            self.app.conf.broker_url = "filesystem://localhost"
            self.app.conf.broker_transport = "worker.messaging.filesystem_transport:Transport"
            self.app.conf.broker_transport_options = {
                "directory": str(settings.data_dir / "queues")
            }
        self._connection = self.app.connection_for_write()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.release()

    def warm_up(self) -> None:
        """Trigger Celery's lazy initialisation, by publishing to an in-memory transport."""
        with Connection("memory://") as connection:
            self.app.send_task(
                get_task_name(DELIVERY_QUEUE), (0,), queue="warm-up", connection=connection
            )

    def publish_task(self, queue: str, row_id: int) -> None:
        """Publish the task for the job or delivery batch `row_id`."""
        with self._ensure_connection():
            self.app.send_task(
                get_task_name(queue), (row_id,), queue=queue, connection=self._connection
            )

    def get_queue_length(self, queue: str) -> int:
        """Return the number of messages that wait in `queue`."""
        with self._ensure_connection():
            return int(self._connection.default_channel.queue_declare(queue).message_count)

    @contextmanager
    def _ensure_connection(self) -> Iterator[None]:
        connection = self._connection
        try:
            connection.ensure_connection(max_retries=0)
            yield
        except (
            KombuError,
            OSError,
            *connection.connection_errors,
            *connection.channel_errors,
        ) as error:
            connection.collect()
            self._connection = self.app.connection_for_write()
            raise BrokerUnavailableError(
                f"the broker is unavailable ({_describe_cause(error)})"
            ) from error


def _build_tls_options(tls: TlsFiles) -> dict[str, object]:
    """Return redis-py's TLS options. Without any, kombu disables certificate verification."""
    if tls.ca or tls.certificate:
        create_client_context(tls.files)  # raises an error that names an unusable file
    return {
        "ssl_cert_reqs": ssl.CERT_REQUIRED,
        "ssl_check_hostname": True,
        "ssl_min_version": ssl.TLSVersion.TLSv1_2,
        # As in `dicom_node.net.tls`: strict mode rejects a CA made by `openssl req -x509`.
        "ssl_exclude_verify_flags": [ssl.VERIFY_X509_STRICT],
        "ssl_ca_certs": tls.ca and str(tls.ca),
        "ssl_certfile": tls.certificate and str(tls.certificate),
        "ssl_keyfile": tls.key and str(tls.key),
    }


def _describe_cause(error: BaseException) -> str:
    """Name a TLS failure. Other messages may quote the URL, so only their type is given."""
    cause: BaseException | None = error
    while cause and not isinstance(cause, ssl.SSLError):
        cause = cause.__cause__ or cause.__context__
    return describe_connection_error(cause) if cause else type(error).__name__
