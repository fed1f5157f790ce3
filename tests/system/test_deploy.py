"""deploy/, checked by its own tools and run as plain processes with local names and directories."""

import json
import re
import shlex
import shutil
import ssl
import subprocess
import sys
import tomllib
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import pytest

from dicom_node.net.demo_scp import run_demo_pacs
from tests.support.deployment import get_measured_values
from tests.support.namespace import Namespace
from tests.support.node_process import ENVIRONMENT, ROOT, NodeProcess
from tests.support.requirements import (
    SYSTEM_PATH,
    find_free_port,
    require_executable,
    require_module,
)
from tests.support.servers import wait_until
from tests.support.study_factories import write_photograph_study

DOCKERFILE = (ROOT / "deploy" / "Dockerfile").read_text()
MANUAL = (ROOT / "docs" / "deploying.md").read_text("utf-8")
PATH = f"{Path(sys.executable).parent}:{SYSTEM_PATH}:/bin"


def run_command(command, environment=None, **options):
    completed = subprocess.run(command, env=environment, capture_output=True, text=True, **options)
    assert completed.returncode == 0, completed.stdout + completed.stderr
    return completed.stdout + completed.stderr


@contextmanager
def run_process(command, environment, log):
    """Yield the process, then send SIGTERM to it alone and assert that it exits with 0."""
    with log.open("ab") as output:
        process = subprocess.Popen(
            command, env=environment, cwd=log.parent, stdout=output, stderr=output
        )
    try:
        yield process
    finally:
        process.terminate()
        process.wait()
        print(log.read_text())  # pytest shows it when the test fails
    assert process.returncode == 0


def wait_until_ready(process, log):
    wait_until(lambda: "ready, with" in log.read_text() or process.poll() is not None, 600)
    assert process.poll() is None


@pytest.fixture
def units(tmp_path):
    """Installed as the manual says, under `tmp_path`, and checked by systemd-analyze."""
    directory = shutil.copytree(ROOT / "deploy" / "systemd", tmp_path / "units")
    for file in filter(Path.is_file, directory.rglob("*")):
        text = file.read_text().replace("/opt/dermnode", sys.prefix)
        file.write_text(re.sub(r"/(etc|var/lib|var/backups)/dermnode", rf"{tmp_path}/\1", text))
    files = filter(Path.is_file, directory.iterdir())
    assert run_command([require_executable("systemd-analyze"), "verify", *files]) == ""
    return directory


def read_service(units, name):
    """Return a unit's command and environment."""
    text = "".join(file.read_text() for file in (units / name, *units.glob(f"{name}.d/*")))
    variables = dict(re.findall(r"^Environment=(\w+)=(.*)", text, re.MULTILINE))
    (command,) = re.findall(r"^ExecStart=(.*)", text, re.MULTILINE)
    expanded = re.sub(r"\$(\w+)", lambda name: variables[name[1]], command)
    return expanded.split(), ENVIRONMENT | variables


@pytest.mark.parametrize("name", ["dermnode.service", "dermnode-backup.service"])
def test_systemd_units_exposure_is_below_2(units, name):
    report = run_command(
        [require_executable("systemd-analyze"), "security", "--offline=true", units / name]
    )
    assert float(re.search(r"exposure level for \S+ ([\d.]+)", report)[1]) < 2  # of 10


def test_systemd_units_backup_and_restore_deliver_pending_results(units, tmp_path):
    port = find_free_port()
    settings = {
        "data_dir": tmp_path / "var/lib",
        "destinations": [{"address": f"PACS@127.0.0.1:{port}"}],
    }
    node = NodeProcess(tmp_path / "etc", **settings)
    with run_process(*read_service(units, "dermnode.service"), node.log_file) as process:
        wait_until_ready(process, node.log_file)
        assert httpx.get(
            node.settings.console.url + "readyz", trust_env=False, timeout=120
        ).is_success
        node.send(write_photograph_study(tmp_path / "sent"))
        (job,) = node.wait_until_settled(allow_pending=True)
        assert (job["state"], job["delivery"]) == ("done", "pending")
        run_command(*read_service(units, "dermnode-backup.service"))
    node.state.database.close()
    shutil.rmtree(settings["data_dir"])

    node.run("backup", "restore", tmp_path / "var/backups")
    node.run("jobs", "retry", "--parked")
    with (
        run_demo_pacs(tmp_path / "pacs", port=port) as pacs,
        NodeProcess(tmp_path / "etc", ["delivery", "sweeper"], **settings) as restored,
    ):
        (restored_job,) = restored.wait_until_settled()
    assert (restored_job["delivery"], get_measured_values(restored_job)) == (
        "sent",
        get_measured_values(job),
    )
    assert len(pacs.files) == len(job["deliveries"])
    assert re.search("is intact.*\nNote: .* restored from", restored.run("audit", "verify").stdout)


def test_dockerfile_runs_unprivileged_and_copies_only_the_package():
    assert re.findall(r"^USER (\d+)", DOCKERFILE, re.MULTILINE) == ["10001"]
    ignored = (ROOT / ".dockerignore").read_text().splitlines()
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    expected = {*packages, "pyproject.toml", "README.md", "LICENSE", "constraints.txt"}
    assert "*" in ignored
    assert {line[1:] for line in ignored if line.startswith("!")} == expected


class ComposeProject:
    """compose.yaml as Compose reads it. Each service sees only the files that it mounts."""

    def __init__(self, directory, postgres_port):
        self.directory = directory
        source = ROOT / "deploy" / "compose"
        copy = directory / "deploy" / "compose"
        shutil.copytree(source, copy, ignore=shutil.ignore_patterns("secrets"))
        run_command([copy / "make-secrets"])
        config_yaml = run_command([require_executable("docker-compose"), "config"], cwd=copy)
        self.config = require_module("yaml").safe_load(config_yaml)
        self.services, self.secrets = self.config["services"], copy / "secrets"
        self.ports = {port: find_free_port() for port in (11112, 11180, 4242, 8042, 6379)}
        self.ports[5432] = postgres_port
        for name in self.services:
            self._mount_files(name)

    def localise_text(self, name, text):
        (network,) = self.config["networks"]["default"]["ipam"]["config"]
        text = text.replace(network["subnet"], "127.0.0.0/8").replace("0.0.0.0", "127.0.0.1")
        hosts = "|".join(self.services)
        text = re.sub(rf'(?<=[@" ])({hosts})(?=[: ]\d+|", "Port)', "127.0.0.1", text)
        text = re.sub(r"\b\d{4,5}\b", lambda n: str(self.ports.get(int(n[0]), n[0])), text)
        paths = r"/(run/secrets|etc/dermnode|var/lib/|trial|tmp/try)"
        return re.sub(paths, lambda path: f"{self.directory / name}{path[0]}", text)

    def build_command(self, name, arguments=None):
        service = self.services[name]
        entrypoint, variables = service.get("entrypoint", []), service.get("environment", {})
        if "build" in service:
            entrypoint = json.loads(re.search(r"^ENTRYPOINT (.*)", DOCKERFILE, re.MULTILINE)[1])
            variables = dict(re.findall(r"^ENV (DERMNODE\w+)=(.*)", DOCKERFILE, re.M)) | variables
        arguments = [
            self.localise_text(name, argument)
            for argument in arguments or entrypoint + service["command"]
        ]
        variables = {key: self.localise_text(name, value) for key, value in variables.items()}
        return arguments, ENVIRONMENT | variables | {"PATH": PATH, "DERMNODE_THREADS": "1"}

    def _mount_files(self, name):
        service = self.services[name]
        mounts = [volume.split(":")[:2] for volume in service.get("volumes", ())]
        for secret in (secret["source"] for secret in service.get("secrets", ())):
            mounts.append([self.config["secrets"][secret]["file"], f"/run/secrets/{secret}"])
        for source, target in mounts:
            target = self.directory / name / target[1:]
            target.parent.mkdir(parents=True, exist_ok=True)
            if source in self.config["volumes"]:
                (self.directory / f"{source}-volume").mkdir(exist_ok=True)
                target.symlink_to(self.directory / f"{source}-volume")
            elif target.suffix == ".pem":
                shutil.copyfile(source, target)
            else:
                target.write_text(self.localise_text(name, Path(source).read_text()))


@contextmanager
def run_project(compose, postgres):
    for name in ("redis-server", "Orthanc"):
        require_executable(name)
    environment = compose.services["postgres"]["environment"]
    password = Path(
        compose.localise_text("postgres", environment["POSTGRES_PASSWORD_FILE"])
    ).read_text()
    assert f":{password.strip()}@" in (compose.secrets / "database-url").read_text()
    with postgres.psycopg.connect(postgres.create_database(), autocommit=True) as connection:
        connection.execute(f"CREATE ROLE {environment['POSTGRES_USER']} LOGIN")
        connection.execute(
            "CREATE DATABASE {POSTGRES_DB} OWNER {POSTGRES_USER}".format(**environment)
        )
    with ExitStack() as stack:
        stack.enter_context(
            run_process(*compose.build_command("redis"), compose.directory / "redis.log")
        )
        log = stack.enter_context((compose.directory / "orthanc.log").open("wb"))
        orthanc = Namespace(
            [require_executable("Orthanc"), *compose.build_command("orthanc")[0][1:]], log
        )
        stack.enter_context(orthanc).forward_outbound_port(compose.ports[11112])
        processes = {}
        for name in (name for name, service in compose.services.items() if "build" in service):
            log = compose.directory / f"{name}.log"
            processes[log] = stack.enter_context(run_process(*compose.build_command(name), log))
        for port in (compose.ports[4242], compose.ports[8042]):
            wait_until(lambda port=port: orthanc.is_listening(port), description="Orthanc")
            orthanc.forward_inbound_port(port)
        for log, process in processes.items():
            wait_until_ready(process, log)
        yield


def test_compose_project_analyses_study_sent_to_orthanc(tmp_path, postgres):
    compose = ComposeProject(tmp_path, postgres.port)
    for service in compose.services.values():
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", ()))
    trial = re.search(r"docker compose exec console (sh -c '.*?')", MANUAL, re.DOTALL)[1]
    users = json.loads((compose.secrets / "orthanc-users.json").read_text())["RegisteredUsers"]
    pacs = httpx.Client(
        base_url=f"http://127.0.0.1:{compose.ports[8042]}", timeout=120, trust_env=False
    )

    def get_study_ids_by_modality():
        all_series = pacs.get("/series?expand", auth=("admin", users["admin"])).json()
        return {series["MainDicomTags"]["Modality"]: series["ParentStudy"] for series in all_series}

    with run_project(compose, postgres), pacs:
        run_command(
            *compose.build_command(
                "console", compose.services["console"]["healthcheck"]["test"][1:]
            )
        )
        run_command(*compose.build_command("console", shlex.split(trial)))
        wait_until(lambda: {"DMS", "SEG", "SR"} <= get_study_ids_by_modality().keys(), 300)
        assert len(set(get_study_ids_by_modality().values())) == 1
        assert pacs.get("/series").status_code == 401

        ssl_context = ssl.create_default_context(cafile=compose.secrets / "console.pem")
        url = f"https://127.0.0.1:{compose.ports[11180]}/metrics"
        metrics = httpx.get(url, verify=ssl_context, timeout=120, trust_env=False).text
        assert 'dermnode_jobs{state="done"} 1.0' in metrics
    logs = "".join(log.read_text() for log in tmp_path.glob("*.log"))
    assert (compose.secrets / "postgres-password").read_text().strip() not in logs
    assert (compose.secrets / "redis.conf").read_text().split()[1] not in logs
