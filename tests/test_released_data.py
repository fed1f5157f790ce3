"""Data directories, backups and bundles written by earlier releases open whole."""

import csv
import json
import sqlite3
import tarfile
from contextlib import closing
from datetime import date, time
from pathlib import Path

import pytest

from db.tables import AnalysisInput
from db.users import User, verify_password
from worker.config.schema import Settings
from worker.node import Node
from worker.pipeline.backfill import backfill_clinical_context

ARCHIVES = sorted((Path(__file__).parent / "data" / "releases").glob("*.tar.xz"))
JOB_KEYS = ("kind", "state", "revision", "patient_id", "patient_name", "study_uid", "model_sha256")
PASSWORD = "correct horse battery"


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name.removesuffix(".tar.xz"))
def expected(request, dermnode):
    """Extracts a release into the working directory, and returns what that release reported."""
    with tarfile.open(request.param) as archive:
        archive.extractall()
    Path("dermnode.toml").write_text('data_dir = "data"\n')
    return json.loads(Path("expected.json").read_text())


def query_rows(sql, *parameters):
    with closing(sqlite3.connect("data/dermnode.db")) as connection:
        return connection.execute(sql, parameters).fetchall()


def get_measurements(job):
    return [
        (measurement["name"], measurement["value"], measurement["low"], measurement["high"])
        for finding in job["findings"]
        for measurement in finding["measurements"]
    ]


def assert_same_jobs(dermnode, expected):
    for stored in expected["jobs"]:
        job = dermnode("jobs", "show", stored["id"], "--json").json
        assert [job[key] for key in JOB_KEYS] == [stored[key] for key in JOB_KEYS]
        assert get_measurements(job) == get_measurements(stored)
        assert [delivery["sop_uid"] for delivery in job["deliveries"]] == [
            delivery["sop_uid"] for delivery in stored["deliveries"]
        ]


def test_released_data_directory_keeps_every_row_and_verifies(dermnode, expected):
    dermnode("users", "list")
    row_counts = expected["row_counts"]
    assert {
        name: query_rows(f"SELECT count(*) FROM {name}")[0][0] for name in row_counts
    } == row_counts
    assert query_rows("SELECT count(*) FROM view_jobs") == [(row_counts["jobs"],)]
    assert_same_jobs(dermnode, expected)
    assert not dermnode("audit", "verify").failed
    assert not dermnode("backup", "create", "new-backup").failed


def test_released_rows_gain_typed_columns_and_clinical_context(expected):
    node = Node.open(Settings(data_dir=Path("data").absolute()))
    assert set(query_rows("SELECT key FROM measurements WHERE key LIKE '%depth%'")) == {
        (f"{interface}_depth_from_first_section_um",) for interface in ("ve", "dej", "pd")
    }
    assert query_rows("SELECT hold_cause FROM jobs WHERE state = 'held' ORDER BY id") == [
        ("settings",),
        ("unrouted",),
    ]
    lost, corrupt = query_rows("SELECT min(path) FROM instances GROUP BY input_id LIMIT 2")
    Path("data", *lost).unlink()
    Path("data", *corrupt).write_bytes(b"corrupt")
    backfill_clinical_context(node)
    assert query_rows("SELECT id FROM inputs WHERE needs_backfill") == []
    ((input_id,),) = query_rows("SELECT id FROM inputs WHERE patient_id = 'PENDING'")
    with closing(node.database), node.database.read() as session:
        input = session.get(AnalysisInput, input_id)
        assert (input.study_date, input.study_time) == (date(2026, 5, 4), time(10, 15, 50))
    columns = "patient_age_years, patient_sex, tracking_id, tracking_uid, body_site"
    assert query_rows(f"SELECT {columns} FROM view_job_context WHERE study_date IS NOT NULL") == [
        (61, "M", "L1", "2.25.11", "BACK")
    ]


def test_released_password_hash_still_matches(expected):
    node = Node.open(Settings(data_dir=Path("data").absolute()))
    with closing(node.database), node.database.read() as session:
        assert verify_password(PASSWORD, session.get(User, "ada"))
        assert not verify_password(PASSWORD, session.get(User, "viewer1"))


def test_released_backup_verifies_and_restores(dermnode, expected):
    Path("data").rename("lost")
    assert not dermnode("backup", "verify", "backup").failed
    assert not dermnode("backup", "restore", "backup").failed
    assert_same_jobs(dermnode, expected)
    assert query_rows("SELECT marked_by FROM marks") == [("ada",)]
    assert not dermnode("audit", "verify").failed


@pytest.mark.parametrize(
    ("job_index", "keys"),
    [
        (0, {"ve_depth_um", "dej_depth_um", "pd_depth_um", "ve_thickness_um", "dej_thickness_um"}),
        (1, {"vessel_area_mm2", "vessel_share_percent"}),
    ],
    ids=["strata", "vessels"],
)
def test_released_bundle_gives_the_released_numbers(dermnode, expected, job_index, keys):
    job = expected["jobs"][job_index]
    paths = query_rows(
        "SELECT path FROM instances JOIN jobs USING (input_id) WHERE jobs.id = ?", job["id"]
    )
    Path("images").mkdir()
    for (path,) in paths:
        Path("data", path).copy_into("images")
    bundle_directory = Path("data/models", job["model_sha256"])
    dermnode("analyze", "images", "--model", bundle_directory, "--out", "out", "--cores", 1)
    with Path("out/measurements.csv").open(encoding="utf-8-sig") as file:
        (row,) = csv.DictReader(file)
    released = {row["key"]: row["value"] for row in job["findings"][0]["measurements"]}
    assert {key: float(row[key]) for key in keys} == {key: released[key] for key in keys}
