"""A node that has processed five simulated studies. Each test gets its own copy."""

import shutil
from functools import cache

import numpy as np
import pytest

from dicom_node.conversion.converter import write_photograph, write_stack
from dicom_node.conversion.iod_builder import Identity
from dicom_node.net.demo_scp import run_demo_pacs
from tests.support.audit import open_node
from tests.support.console_client import (
    MARKUP_TEXT,
    ConsoleClient,
    add_users,
    serve_console_in_thread,
)
from tests.support.node_process import NodeProcess
from tests.support.requirements import find_free_port
from tests.support.study_factories import simulate_small_photograph, simulate_small_stack


@pytest.fixture(scope="session")
def studies(tmp_path_factory):
    """In the order of the job numbers in tests/support/console_client.py."""
    directory, photograph = tmp_path_factory.mktemp("studies"), simulate_small_photograph()
    phantom = Identity("PHANTOM", "Phantom^Stack", accession="A-1", phantom=True)
    texts = ("patient_id", "patient_name", "issuer", "description")
    markup_identity = Identity(**dict.fromkeys(texts, MARKUP_TEXT), accession="=1+1<u>")
    blank = np.full((480, 640, 3), 128, np.uint8)
    return [
        write_stack(simulate_small_stack(1).stack, phantom, directory),
        [write_photograph(photograph.rgb, photograph.pixel_um, markup_identity, directory)],
        [write_photograph(blank, None, Identity("P-3", "Blank^Photograph"), directory)],
        write_stack(
            simulate_small_stack(2).stack, Identity("P-4", "Müller^Zoë", accession="A-4"), directory
        ),
        write_stack(simulate_small_stack(3).stack, markup_identity, directory),
    ]


@pytest.fixture(scope="session")
def get_template_settings(studies, tmp_path_factory):
    """A function that returns the settings of a stopped node, on PostgreSQL or else SQLite."""

    @cache
    def process_studies(postgres):
        directory = tmp_path_factory.mktemp("console")
        with run_demo_pacs(directory / "pacs") as pacs:
            settings = {"destinations": [{"address": str(pacs.peer)}]}
            settings["database_url"] = postgres and postgres.create_database()
            with NodeProcess(directory, ["receiver", "worker", "delivery"], **settings) as node:
                add_users(node.state.database)
                for files in studies:
                    node.send(files)
                states = [job["state"] for job in node.wait_until_settled(len(studies))]
        shutil.rmtree(node.settings.data_dir / "queues")  # its pipes cannot be copied
        assert states == ["done", "done", "declined", "held", "held"]
        return node.settings

    return process_studies


@pytest.fixture(params=["sqlite", "postgresql"])
def backend(request):
    return request.param


@pytest.fixture
def node(get_template_settings, backend, request, tmp_path):
    postgres = request.getfixturevalue("postgres") if backend == "postgresql" else None
    settings = get_template_settings(postgres)
    node = open_node(
        shutil.copytree(settings.data_dir, tmp_path / "node"),
        postgres and postgres.create_database(settings.database_url.get_secret_value()),
        destinations=settings.destinations,
        console={"port": find_free_port()},
    )
    yield node
    node.database.close()


@pytest.fixture
def origin(node):
    with serve_console_in_thread(node) as origin:
        yield origin


@pytest.fixture
def admin(origin):
    return ConsoleClient(origin, "ada")


@pytest.fixture
def viewer(origin):
    return ConsoleClient(origin, "vic")
