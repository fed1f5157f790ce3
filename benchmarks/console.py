"""The console's pages with 100,000 jobs, over HTTP from a running node, on both databases.

Four simulated studies go through the node, and their rows are then copied, with other patients
and over the past year. A quarter of the jobs are held, and 1,000 stacks are annotated.
"""

import random
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from datetime import timedelta
from functools import partial
from io import StringIO
from pathlib import Path
from statistics import median
from typing import Any

from sqlalchemy import Column, MetaData, Table, Text, case, cast, insert, select, text, true

from benchmarks.report import Row, print_rows
from db.audit.events import Action
from db.base import Base, BigInt, UtcTime, get_utc_now
from db.database import Database
from dicom_node.net.demo_scp import run_demo_pacs
from models.strata.findings import StrataAnnotation
from tests.support.console_client import ConsoleClient, add_users, search_page
from tests.support.node_process import NodeProcess
from tests.support.servers import Postgres
from tests.support.study_factories import write_photograph_study, write_stack_study

JOB_COUNT, ANNOTATED_COUNT, TARGET_MS = 100_000, 1000, 200
STACK, HELD, PHOTOGRAPH, ORIGINAL_COUNT = 1, 2, 3, 4
COPIED_TABLES = (
    *("inputs", "instances", "jobs", "findings", "measurements"),
    *("results", "shipments", "deliveries", "marks"),
)
COPIES = Table(
    "copies",
    MetaData(),
    Column("number", BigInt, primary_key=True),
    Column("patient_id", Text),
    Column("patient_name", Text),
    Column("time", UtcTime),
    Column("delivered_at", UtcTime),
)


def generate_copies(rng: random.Random) -> Iterator[dict[str, Any]]:
    count, today = JOB_COUNT // ORIGINAL_COUNT - 1, get_utc_now()
    for number in range(1, count + 1):
        patient, timestamp = (
            rng.randrange(20_000),
            today - timedelta(days=365) * (1 - number / count),
        )
        yield {
            "number": number,
            "patient_id": f"P{patient}",
            "patient_name": f"Simulated{patient}^Patient",
            "time": timestamp,
            "delivered_at": timestamp + timedelta(seconds=rng.uniform(1, 5)),
        }


def build_copy_expression(column: Column[Any]) -> Any:
    """Return the SQL expression for the column's value in a copy of its row."""
    key = next((foreign_key.column for foreign_key in column.foreign_keys), column)
    if key.name == "id" and key.table.name in COPIED_TABLES:
        return column + COPIES.c.number * (ORIGINAL_COUNT if key.table.name == "jobs" else 1000)
    if column.name.endswith(("_uid", "accession")):
        return column + "." + cast(COPIES.c.number, Text)
    if isinstance(column.type, UtcTime):
        return case((column.is_not(None), COPIES.c.get(column.name, COPIES.c.time)))
    return COPIES.c[column.name] if column.name in ("patient_id", "patient_name") else column


def replicate_rows(database: Database) -> None:
    """Copy the rows on a separate connection, because the node's transactions time out."""
    with database.engine.begin() as connection:
        on_postgres = database.engine.name == "postgresql"
        connection.execute(
            text("SET LOCAL session_replication_role = replica" if on_postgres else "BEGIN")
        )
        COPIES.create(connection)
        connection.execute(insert(COPIES), list(generate_copies(random.Random())))
        for table in (Base.metadata.tables[name] for name in COPIED_TABLES):
            rows = select(*map(build_copy_expression, table.c)).join_from(COPIES, table, true())
            if table.name == "marks":
                rows = rows.where(COPIES.c.number > JOB_COUNT // ORIGINAL_COUNT - ANNOTATED_COUNT)
            rows = rows.order_by(COPIES.c.number, *table.primary_key)
            connection.execute(insert(table).from_select(table.c.keys(), rows))
    for first in range(0, JOB_COUNT, 10_000):
        with database.write() as transaction:
            for job_id in range(first + 1, first + 10_001):
                transaction.record_event(
                    Action.QUEUE, job_id=job_id, patient_id=f"P{job_id % 20_000}"
                )
    if on_postgres:
        with database.engine.connect().execution_options(
            isolation_level="AUTOCOMMIT"
        ) as connection:
            connection.execute(text("VACUUM ANALYZE"))  # as autovacuum would


def list_page_requests(admin: ConsoleClient) -> dict[str, Callable[[], Any]]:
    middle = JOB_COUNT // 2
    section = search_page(
        r'data-section-url="([^"]+)"', admin.get(f"/jobs/{middle + STACK}")
    ).format(3)
    urls = [
        *("/", "/jobs", f"/jobs?before={middle}", "/models", "/marking", "/marking/next", "/audit"),
        *(f"/jobs/{middle + offset}" for offset in (STACK, HELD, PHOTOGRAPH)),
    ]
    searches = [
        *({"text": query} for query in ("P77", "simulated77 patient", "nobody", "Müller")),
        *({"state": state} for state in ("held", "failed")),
        *({"delivery": state} for state in ("sent", "parked")),
        {"kind": "vessels", "state": "held"},
        {"since": "today"},
        {"until": "300 days ago"},
        {"model": "0123456789ab"},
    ]
    return {
        **{url: partial(admin.get, url) for url in urls},
        "a section": partial(admin.get, section),
        **{f"jobs {terms}": partial(admin.post, "/jobs", **terms) for terms in searches},
        "a patient's trail": partial(admin.post, "/audit", patient="P77"),
    }


def time_page_ms(request: Callable[[], Any]) -> float:
    """Return the median of five requests, including redirects."""
    times = []
    for _ in range(5):
        start_time = time.perf_counter()
        request().raise_for_status()
        times.append(time.perf_counter() - start_time)
    return median(times) * 1000


def measure_on(name: str, url: str | None, directory: Path) -> Row:
    seed = random.randrange(1, 7)
    with run_demo_pacs(directory / "pacs") as pacs, redirect_stdout(StringIO()):
        destinations = [{"address": str(pacs.peer)}]
        with NodeProcess(directory, database_url=url, destinations=destinations) as node:
            node.send(write_stack_study(directory / "sent", "A", seed))
            node.send(write_stack_study(directory / "sent", "B", seed, QualityControlSubject=None))
            node.send(write_photograph_study(directory / "sent", "C", seed))
            node.send(write_photograph_study(directory / "sent", "D", seed + 1))
            node.wait_until_settled(ORIGINAL_COUNT)
            add_users(node.state.database)
            admin = ConsoleClient(node.settings.console.url, "ada")
            admin.annotate(f"/marking/{HELD}/1", StrataAnnotation(4, 9, 14)).raise_for_status()
            node.stop()
            replicate_rows(node.state.database)
            node.start()
            times = sorted(
                (time_page_ms(request), page) for page, request in list_page_requests(admin).items()
            )
    slowest = ", ".join(f"{ms:.0f} ms ({page})" for ms, page in times[:-4:-1])
    figure = f"median {times[len(times) // 2][0]:.0f} ms; slowest {slowest}"
    description = f"{len(times)} console pages with {JOB_COUNT:,} simulated jobs, {name}"
    return Row(description, figure, f"{TARGET_MS} ms", times[-1][0] < TARGET_MS)


def measure() -> list[Row]:
    with tempfile.TemporaryDirectory() as directory:
        embedded = measure_on("SQLite", None, Path(directory))
    with tempfile.TemporaryDirectory() as directory, Postgres() as server:
        return [embedded, measure_on("PostgreSQL", server.create_database(), Path(directory))]


if __name__ == "__main__":
    print_rows(measure())
