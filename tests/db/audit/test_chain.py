import shutil
import subprocess
import sys
import time

import pytest
from sqlalchemy import exc, text

from db.audit.events import Action
from db.audit.key_store import AuditKeyError, ChainHead, KeyStore
from db.audit.tables import AuditRecord
from db.audit.verification import Violation, ViolationType, verify_chain
from db.database import Database
from db.errors import DatabaseError
from tests.support.audit import (
    insert_audit_records,
    list_audit_records,
    open_node,
    tamper_with_trail,
)

COLUMNS = [column.name for column in AuditRecord.__table__.columns if column.name != "id"]


@pytest.fixture
def open_database(database_url, tmp_path):
    databases = []

    def open_database():
        databases.append(open_node(tmp_path, database_url).database)
        return databases[-1]

    yield open_database
    for database in databases:
        database.close()


@pytest.fixture
def database(open_database):
    database = open_database()
    insert_audit_records(database, 10)
    return database


def build_copy_sql(source, number, **changed):
    values = ", ".join(f"'{changed[name]}'" if name in changed else name for name in COLUMNS)
    return (
        f"INSERT INTO audit_records (id, {', '.join(COLUMNS)})"
        f" SELECT {number}, {values} FROM audit_records WHERE id = {source}"
    )


def build_renumber_sql(first, offset):
    return [
        f"UPDATE audit_records SET id = -id WHERE id >= {first}",
        f"UPDATE audit_records SET id = {offset} - id WHERE id < 0",
    ]


SWAP_4_AND_7 = [
    "UPDATE audit_records SET id = -id WHERE id IN (4, 7)",
    "UPDATE audit_records SET id = 11 + id WHERE id < 0",
]
DELETE = "DELETE FROM audit_records WHERE id "


def test_verify_chain_empty_or_untouched_trail_is_intact(open_database):
    database = open_database()
    assert verify_chain(database).violations == []
    insert_audit_records(database, 3)
    verification = verify_chain(database)
    assert (verification.first_number, verification.head.number, verification.violations) == (
        1,
        3,
        [],
    )
    assert database.chain.key_store.read_checkpoint() == verification.head
    assert (database.chain.key_store.path / "key").stat().st_mode & 0o077 == 0


def test_audit_table_update_or_delete_is_refused(database):
    statements = [
        "UPDATE audit_records SET actor = 'x'",
        DELETE + "= 3",
        "DELETE FROM audit_records",
    ]
    if database.engine.name == "sqlite":
        statements.append(build_copy_sql(2, 3).replace("INSERT", "INSERT OR REPLACE"))
    else:
        statements += [
            "TRUNCATE audit_records",
            build_copy_sql(2, 3) + " ON CONFLICT (id) DO UPDATE SET actor = 'x'",
            "DELETE FROM view_events",
        ]
    for statement in statements:
        with pytest.raises(exc.DBAPIError, match="append-only"), database.write() as transaction:
            transaction.execute(text(statement))
    assert verify_chain(database).violations == []


@pytest.mark.parametrize(
    ("statements", "expected"),
    [
        (
            ["UPDATE audit_records SET actor = 'x' WHERE id IN (4, 8)"],
            Violation(ViolationType.EDITED, 4),
        ),
        (
            ["UPDATE audit_records SET actor = 'x' WHERE id = 10"],
            Violation(ViolationType.EDITED, 10),
        ),
        (["UPDATE audit_records SET id = 20 WHERE id = 10"], Violation(ViolationType.EDITED, 10)),
        ([DELETE + "= 1"], Violation(ViolationType.REMOVED, 1)),
        ([DELETE + "BETWEEN 4 AND 6"], Violation(ViolationType.REMOVED, 4, 2)),
        ([DELETE + "= 4", *build_renumber_sql(5, -1)], Violation(ViolationType.REMOVED, 4)),
        (
            [*build_renumber_sql(4, 1), build_copy_sql(3, 4, actor="x")],
            Violation(ViolationType.INSERTED, 4),
        ),
        ([*build_renumber_sql(4, 1), build_copy_sql(2, 4)], Violation(ViolationType.INSERTED, 4)),
        ([build_copy_sql(10, 11, actor="x")], Violation(ViolationType.INSERTED, 11)),
        ([build_copy_sql(1, 0, actor="x")], Violation(ViolationType.INSERTED, 0)),
        (SWAP_4_AND_7, Violation(ViolationType.REORDERED, 4)),
        ([DELETE + "> 7"], Violation(ViolationType.CUT_OFF, 8, 2)),
        ([DELETE + "> 0"], Violation(ViolationType.CUT_OFF, 1, 9)),
    ],
)
def test_verify_chain_tampering_names_first_violation(database, statements, expected):
    tamper_with_trail(database, *statements)
    assert verify_chain(database).violations[0] == expected


def test_verify_chain_any_edited_column_is_detected(open_database):
    database = open_database()
    insert_audit_records(database, 2 * len(COLUMNS) + 2)
    values = {"time": "'2020-01-01 00:00:00.000000'", "job_id": "1"}
    for index, name in enumerate(COLUMNS):
        number, value = 2 * index + 2, values.get(name, "'x'")
        tamper_with_trail(
            database,
            f"CREATE TABLE saved AS SELECT * FROM audit_records WHERE id = {number}",
            f"UPDATE audit_records SET {name} = {value} WHERE id = {number}",
        )
        assert verify_chain(database).violations == [Violation(ViolationType.EDITED, number)], name
        reinsert = "INSERT INTO audit_records SELECT * FROM saved"
        tamper_with_trail(database, DELETE + f"= {number}", reinsert, "DROP TABLE saved")


def test_verify_chain_text_cast_to_blob_is_an_edit(tmp_path):
    database = Database(f"sqlite:///{tmp_path / 'db'}", tmp_path)
    database.migrate()
    insert_audit_records(database, 3, patient_id="P1")
    tamper_with_trail(
        database, "UPDATE audit_records SET patient_id = CAST('P1' AS BLOB) WHERE id = 2"
    )
    assert verify_chain(database).violations == [Violation(ViolationType.EDITED, 2)]


def test_verify_chain_truncation_stays_visible_after_appends(database, open_database):
    tamper_with_trail(database, DELETE + "> 7")
    insert_audit_records(database, 20)
    insert_audit_records(open_database(), 20)
    assert verify_chain(database).violations == [Violation(ViolationType.REMOVED, 8, 2)]
    assert [
        record.id for record in list_audit_records(database) if record.action == Action.ALARM
    ] == [11]


def test_verify_chain_forked_history_is_detected(database):
    key_store, fork = database.chain.key_store, verify_chain(database).head
    insert_audit_records(database, 5)
    tamper_with_trail(database, "CREATE TABLE saved AS SELECT * FROM audit_records WHERE id > 10")
    tamper_with_trail(database, DELETE + "> 10")
    key_store.reset_checkpoint(fork)
    insert_audit_records(database, 2)
    tamper_with_trail(database, DELETE + "> 10", "INSERT INTO audit_records SELECT * FROM saved")
    assert verify_chain(database).violations == [Violation(ViolationType.CUT_OFF, 12)]
    insert_audit_records(database, 10)
    assert verify_chain(database).violations


@pytest.mark.parametrize("message", ["is missing", "does not match this trail"])
def test_append_missing_or_wrong_key_fails_until_replaced(database, open_database, message):
    key = database.chain.key_store.path / "key"
    key.unlink()
    if message != "is missing":
        key.write_text("another key")
    restarted = open_database()
    with pytest.raises(AuditKeyError, match=message):
        insert_audit_records(restarted, 1)
    with pytest.raises(AuditKeyError, match=message):
        verify_chain(restarted)
    assert len(list_audit_records(database)) == 10
    assert key.exists() == (message != "is missing")

    with restarted.write() as transaction:
        transaction.events.append(restarted.chain.replace_lost_key(transaction, "ann"))
    insert_audit_records(open_database(), 1)
    verification = verify_chain(restarted)
    assert (verification.first_number, verification.head.number, verification.violations) == (
        11,
        12,
        [],
    )


def test_replace_lost_key_valid_key_refused_and_forged_record_detected(database):
    with pytest.raises(DatabaseError, match="right one"), database.write() as transaction:
        database.chain.replace_lost_key(transaction, "ann")
    tamper_with_trail(
        database, DELETE + "= 2", "UPDATE audit_records SET action = 'new-key' WHERE id = 5"
    )
    assert verify_chain(database).violations == [
        Violation(ViolationType.REMOVED, 2),
        Violation(ViolationType.EDITED, 5),
    ]


def test_append_missing_checkpoint_writes_alarm(database):
    for path in database.chain.key_store.path.glob("checkpoint-*"):
        path.unlink()
    assert verify_chain(database).violations == [Violation(ViolationType.NO_CHECKPOINT, 11)]
    insert_audit_records(database, 1)
    assert [record.action for record in list_audit_records(database)[10:]] == [
        Action.ALARM,
        Action.RECEIVE,
    ]


def test_append_unwritable_checkpoint_still_commits(database, tmp_path, caplog):
    shutil.move(tmp_path / "audit", tmp_path / "unmounted")
    for _ in range(3):
        insert_audit_records(database, 1)
    assert caplog.text.count("cannot write the audit checkpoint") == 1
    shutil.move(tmp_path / "unmounted", tmp_path / "audit")
    insert_audit_records(database, 1)
    verification = verify_chain(database)
    assert (verification.violations, verification.head) == (
        [],
        database.chain.key_store.read_checkpoint(),
    )
    assert [record.action for record in list_audit_records(database)].count(Action.ALARM) == 1


def test_advance_checkpoint_lower_number_is_ignored(tmp_path):
    key_store = KeyStore(tmp_path)
    for number in (9, 10, 2):
        key_store.advance_checkpoint(ChainHead(number, "a" * 64))
    assert key_store.read_checkpoint() == ChainHead(10, "a" * 64)
    assert len(list(tmp_path.iterdir())) == 1


def test_append_rolled_back_leaves_no_record(database):
    with pytest.raises(ZeroDivisionError), database.write() as transaction:
        transaction.record_event(Action.QUEUE)
        raise ZeroDivisionError
    insert_audit_records(database, 1)
    assert (len(list_audit_records(database)), verify_chain(database).violations) == (11, [])


def test_append_any_text_is_stored_sanitised(database):
    long_text = "".join(chr(0x1F300 + number * 7919 % 700) for number in range(9000))
    names = [
        "Müller^Jürgen",
        "Yamada^Tarou=山田^太郎=やまだ^たろう",
        "a\0b\ud800\x1b[2J",
        long_text,
    ]
    for name in names:
        fields = ("patient_name", "patient_id", "peer", "actor", "detail")
        database.record_event(Action.RECEIVE, **dict.fromkeys(fields, name))
    assert [record.patient_name for record in list_audit_records(database)[10:]] == [
        *names[:2],
        r"a\x00b\ud800\x1b[2J",
        long_text[:199] + "…",
    ]
    assert verify_chain(database).violations == []


WRITER_SCRIPT = """
import pathlib, sys
from db.audit.events import Action
from db.database import Database
database = Database(sys.argv[1], pathlib.Path(sys.argv[2]))
for _ in range(60):
    database.record_event(Action.RECEIVE)
"""


def test_append_concurrent_processes_share_key_and_chain(open_database, database_url, tmp_path):
    database = open_database()
    command = [sys.executable, "-c", WRITER_SCRIPT, database_url, tmp_path / "audit"]
    writers = [subprocess.Popen(command) for _ in range(3)]
    while any(writer.poll() is None for writer in writers):
        assert verify_chain(database).violations == []
        time.sleep(0.05)
    assert [writer.returncode for writer in writers] == [0, 0, 0]
    verification = verify_chain(database)
    assert (verification.head.number, verification.violations) == (180, [])
    assert database.chain.key_store.read_checkpoint() == verification.head
