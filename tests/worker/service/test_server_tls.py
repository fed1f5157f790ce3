"""Certificate verification against real Redis and PostgreSQL servers."""

import shutil
import subprocess
from contextlib import closing
from dataclasses import asdict

import pytest

from db.database import Database
from db.errors import DatabaseUnavailableError
from tests.support.dicom_peers import create_certificates
from tests.support.requirements import require_executable
from tests.support.servers import Postgres, Redis, is_listening, wait_until
from worker.config.schema import Settings
from worker.messaging.broker import DELIVERY_QUEUE, Broker, BrokerUnavailableError


@pytest.fixture(scope="module")
def tls_files(tmp_path_factory):
    return create_certificates(tmp_path_factory.mktemp("tls") / "site")


@pytest.fixture(scope="module")
def other_tls_files(tmp_path_factory):
    return create_certificates(tmp_path_factory.mktemp("tls") / "other")


class TlsRedis(Redis):
    def __init__(self, tls):
        super().__init__()
        self.tls = tls

    def start(self):
        command = [
            require_executable("redis-server"),
            "--bind",
            "127.0.0.1",
            "--port",
            "0",
            "--save",
            "",
        ]
        command += ["--tls-port", str(self.port), "--tls-ca-cert-file", self.tls.ca]
        command += ["--tls-cert-file", self.tls.certificate, "--tls-key-file", self.tls.key]
        self.process = subprocess.Popen(command, cwd=self.directory, stdout=subprocess.DEVNULL)
        wait_until(lambda: is_listening(self.port), description="Redis")


def test_broker_rediss_verifies_certificate_and_host_name(tls_files, other_tls_files):
    def publish_message(host, ca):
        url = f"rediss://{host}:{redis.port}/0"
        with Broker(Settings(broker_url=url, broker_tls=asdict(tls_files) | {"ca": ca})) as broker:
            broker.warm_up()
            broker.publish_task(DELIVERY_QUEUE, 1)
            return broker.get_queue_length(DELIVERY_QUEUE)

    with TlsRedis(tls_files) as redis:
        assert publish_message("127.0.0.1", tls_files.ca) == 1
        for ca in (None, other_tls_files.ca):
            with pytest.raises(BrokerUnavailableError, match="certificate is not trusted"):
                publish_message("127.0.0.1", ca)
        with pytest.raises(BrokerUnavailableError, match="Hostname mismatch"):
            publish_message("localhost", tls_files.ca)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"broker_url": "rediss://queue.invalid/0?ssl_cert_reqs=none"}, "no ssl parameters"),
        ({"broker_url": "redis://queue.invalid/0", "broker_tls": {}}, "begins with rediss://"),
    ],
)
def test_settings_unverified_broker_tls_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        Settings(**settings)


def test_database_sslmode_require_verifies_certificate_and_host_name(
    tls_files, other_tls_files, tmp_path
):
    def connect_database(host, query):
        url = f"postgresql://postgres@{host}:{server.port}/postgres?{query}"
        with closing(Database(url, tmp_path)) as database, database.read() as session:
            return session.connection().connection.driver_connection.pgconn.ssl_in_use

    server = Postgres()
    data_directory = server.directory / "data"
    for source, name in ((tls_files.certificate, "server.crt"), (tls_files.key, "server.key")):
        shutil.chown(shutil.copy(source, data_directory / name), data_directory.owner())
    (data_directory / "postgresql.auto.conf").write_text("ssl = on\n")
    with server:
        assert connect_database("127.0.0.1", f"sslmode=require&sslrootcert={tls_files.ca}")
        for query in ("sslmode=require", f"sslrootcert={other_tls_files.ca}"):
            with pytest.raises(DatabaseUnavailableError, match="certificate"):
                connect_database("127.0.0.1", query)
        with pytest.raises(DatabaseUnavailableError, match="does not match host name"):
            connect_database("localhost", f"sslmode=require&sslrootcert={tls_files.ca}")
