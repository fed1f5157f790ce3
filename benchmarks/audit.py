"""The audit trail at a million simulated records, on SQLite and PostgreSQL.

Takes about eight minutes, half of them to write the records.
"""

import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from datetime import timedelta
from itertools import combinations, count, islice
from pathlib import Path
from statistics import median
from unittest.mock import patch

from sqlalchemy import text

from benchmarks.report import Row, print_rows
from db.audit import query
from db.audit.events import Action, AuditEvent, AuditOutcome
from db.audit.verification import verify_chain
from db.base import get_utc_now
from db.database import Database
from tests.support.audit import open_node
from tests.support.servers import Postgres

RECORD_COUNT = 1_000_000
START = get_utc_now() - timedelta(days=365)
MODELS = [f"{number:x}" * 64 for number in range(10, 14)]
# Prints its own peak memory: getrusage would include that of its parent.
COMMAND = """
import atexit, pathlib, re, sys
from worker.cli import main
status = pathlib.Path("/proc/self/status").read_text
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", status())[1], file=sys.stderr))
main()
"""


def generate_events(rng: random.Random) -> Iterator[AuditEvent]:
    """Half the studies are stacks of 20 to 60 images, half are photographs."""
    for study in count(1):
        fields = {
            "patient_id": f"P{rng.randrange(20_000)}",
            "patient_name": "Simulated^Patient",
            "accession": f"A{study}",
            "study_uid": f"2.25.{rng.getrandbits(128)}",
            "series_uid": f"2.25.{rng.getrandbits(128)}",
        }
        sender = rng.choices(["PACS@10.0.0.1", "SCOPE@10.0.0.2"], [9, 1])[0]
        for _ in range(rng.choice([1, rng.randint(20, 60)])):
            digest = rng.randbytes(32).hex()
            yield AuditEvent(Action.RECEIVE, peer=sender, input_sha256=digest, **fields)
        fields["job_id"] = study
        yield AuditEvent(Action.QUEUE, **fields)
        yield AuditEvent(Action.CLAIM, detail="attempt 1 by worker", **fields)
        fields |= {"model_sha256": rng.choice(MODELS), "result_sha256": rng.randbytes(32).hex()}
        yield AuditEvent(Action.ANALYSE, input_sha256=digest, **fields)
        yield AuditEvent(Action.SEND, peer="archive", **fields)
        outcome = rng.choices(list(AuditOutcome), [49, 1])[0]
        yield AuditEvent(Action.DELIVER, outcome=outcome, peer="archive", **fields)
        if rng.random() < 0.3:
            yield AuditEvent(
                Action.VIEW, actor=f"user{rng.randrange(9)}", peer="10.0.1.1", **fields
            )


def insert_records(database: Database, source: Iterator[AuditEvent]) -> None:
    times = (START + timedelta(days=365) * number / RECORD_COUNT for number in count())
    with patch("db.audit.chain.get_utc_now", times.__next__):
        for _ in range(RECORD_COUNT // 10_000):
            with database.write() as transaction:
                transaction.events += islice(source, 10_000)
    if database.engine.name == "postgresql":
        with database.engine.connect().execution_options(
            isolation_level="AUTOCOMMIT"
        ) as connection:
            connection.execute(text("VACUUM ANALYZE"))  # as autovacuum would


def generate_filters() -> Iterator[query.AuditFilter]:
    """Every filter and every pair of them, the many pairs that match nothing included."""
    terms = [
        *(("patient", "P77"), ("accession", "A77"), ("study", "2.25.1"), ("job", 77)),
        *(("sender", "PACS"), ("sender", "SCOPE@10.0.0.2"), ("sender", "archive")),
        *(("sender", "PACS@10.0.0.7"), ("sender", "10.0.1.1")),
        *(("actor", "user1"), ("actor", "node"), ("model", "aaaaaaaa")),
        *(("action", Action.RECEIVE), ("action", Action.ANALYSE), ("action", Action.LOGIN)),
        *(("outcome", AuditOutcome.FAILURE), ("outcome", AuditOutcome.SUCCESS)),
        *(("since", START + timedelta(days=300)), ("until", START + timedelta(days=30))),
    ]
    for size in (0, 1, 2):
        for selected in combinations(terms, size):
            if len(dict(selected)) == size:
                yield query.AuditFilter(**dict(selected))


def time_page_ms(database: Database, audit_filter: query.AuditFilter, before: int | None) -> float:
    """Return the minimum of three runs, so that the page cache is warm."""
    times = []
    for _ in range(3):
        start_time = time.perf_counter()
        with database.read() as session:
            query.get_page(session, audit_filter, before)
        times.append(time.perf_counter() - start_time)
    return min(times) * 1000


def time_append_ms(database: Database, source: Iterator[AuditEvent]) -> float:
    """Return the median time that one record adds to a transaction, excluding the commit."""
    times = []
    for event in islice(source, 500):
        with database.write() as transaction:
            start_time = time.perf_counter()
            head = database.chain.append(transaction, [event])
            elapsed = time.perf_counter() - start_time
        start_time = time.perf_counter()
        database.chain.advance_checkpoint(head)
        times.append(elapsed + time.perf_counter() - start_time)
    return median(times) * 1000


def time_command(variables: dict[str, str], *arguments: str) -> tuple[float, float]:
    """Return the duration in seconds and the peak memory in MB."""
    start_time = time.perf_counter()
    completed = subprocess.run(
        [sys.executable, "-c", COMMAND, "audit", *arguments],
        env=os.environ | variables,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        check=True,
    )
    return time.perf_counter() - start_time, int(completed.stderr.split()[-1]) / 1024


def measure_on(name: str, url: str | None, directory: Path) -> Iterator[Row]:
    database = open_node(directory, url).database
    source = generate_events(random.Random())
    insert_records(database, source)
    label = f"{RECORD_COUNT:,} audit records, {name}"

    pages = sorted(
        (time_page_ms(database, audit_filter, before), str(audit_filter))
        for audit_filter in generate_filters()
        for before in (None, RECORD_COUNT // 2)
    )
    slowest, slowest_filter = pages[-1]
    figure = (
        f"median {pages[len(pages) // 2][0]:.1f} ms, slowest {slowest:.0f} ms ({slowest_filter})"
    )
    yield Row(f"{label}: {len(pages)} filtered pages", figure, "100 ms", slowest < 100)

    start_time, cpu_start_time = time.perf_counter(), time.process_time()
    assert not verify_chain(database).violations
    rate = RECORD_COUNT / (time.perf_counter() - start_time)
    cpu_rate = RECORD_COUNT / (time.process_time() - cpu_start_time)
    figure = f"{rate:,.0f} a second ({cpu_rate:,.0f} per second of own CPU time)"
    yield Row(f"{label}: verification", figure, "50,000 a second", rate >= 50_000)

    elapsed = time_append_ms(database, source)
    yield Row(f"{label}: appending one", f"median {elapsed:.2f} ms", "1 ms", elapsed < 1)
    database.close()

    variables = {"DERMNODE_DATA_DIR": str(directory)} | (
        {"DERMNODE_DATABASE_URL": url} if url else {}
    )
    seconds = min(time_command(variables, "list", "--patient", "P77")[0] for _ in range(5))
    yield Row(f"{label}: `audit list`, cold start", f"{seconds:.2f} s", "1 s", seconds < 1)
    # All formats read the same record stream, so only CSV exports the whole year.
    for export_format, days in {"csv": 366, "jsonl": 37, "xml": 37}.items():
        _, small_export_mb = time_command(
            variables, "export", "--format", export_format, "--since", "4d"
        )
        seconds, large_export_mb = time_command(
            variables, "export", "--format", export_format, "--since", f"{days}d"
        )
        large_export = (
            f"{large_export_mb:.0f} MB for {days / 366:.0%} of the records, in {seconds:.0f} s"
        )
        figure = f"{large_export}; {small_export_mb:.0f} MB for 1%"
        yield Row(
            f"{label}: export as {export_format}",
            figure,
            "constant memory",
            large_export_mb < 1.1 * small_export_mb,
        )


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as directory:
        yield from measure_on("SQLite", None, Path(directory))
    with tempfile.TemporaryDirectory() as directory, Postgres() as server:
        yield from measure_on("PostgreSQL", server.create_database(), Path(directory))


if __name__ == "__main__":
    print_rows(measure())
