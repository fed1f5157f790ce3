import json
import shutil
import subprocess

import pytest
from sqlalchemy import func, inspect, select
from typer.testing import CliRunner

from db import snapshot
from db.annotations import Annotation, save_annotation
from db.audit.events import Action
from db.audit.verification import ViolationType, verify_chain
from db.authentication import Login
from db.base import Base
from db.database import Database
from db.errors import DatabaseError
from db.tables import Delivery, FindingRow, Job, MeasurementRow
from db.users import UserRole, add_user
from dicom_node.net.demo_scp import run_demo_pacs
from models.bundle import SHIPPED_DIRECTORY, ModelBundle
from models.errors import DermnodeError
from models.progress import ignore_progress
from tests.support.audit import list_audit_records, tamper_with_trail
from tests.support.in_process_node import InProcessNode, write_tiny_series
from tests.support.requirements import find_free_port, require_executable
from worker.admin.diagnostics import CheckStatus, run_diagnostics
from worker.admin.jobs import retry_parked, withdraw_job
from worker.admin.retention import purge_patient, summarise_patient_data
from worker.backup import create as create_module
from worker.backup.create import create_backup
from worker.backup.directory import BackupDirectory, list_data_files
from worker.backup.restore import adopt_restored_database, restore_backup
from worker.backup.verify import verify_backup
from worker.cli.commands.backup import app

NAME = "Yamada^Tarou=山田^太郎"


@pytest.fixture(scope="module")
def pacs(tmp_path_factory):
    with run_demo_pacs(tmp_path_factory.mktemp("pacs")) as running:
        yield running


@pytest.fixture
def make_node(tmp_path, pacs):
    def make_node(name, database_url=None, **settings):
        return InProcessNode(
            tmp_path / name, database_url, destinations=[{"address": str(pacs.peer)}], **settings
        )

    return make_node


@pytest.fixture
def source_directory(tmp_path):
    return tmp_path / "sent"


@pytest.fixture
def backup(tmp_path):
    return BackupDirectory(tmp_path / "backup")


@pytest.fixture
def node(make_node, source_directory):
    node = make_node("dermnode-data")
    node.process_files(write_tiny_series(source_directory, "P1", 3, "CFM"))
    node.process_files(write_tiny_series(source_directory, "P2"))
    return node


def run_backup(node, backup):
    return create_backup(node.node, backup, "ann", ignore_progress)


def run_restore(node, backup, accept_losses=False):
    return restore_backup(node.node, backup, accept_losses, "ann", ignore_progress)


def dump_tables(database):
    with database.read() as session:
        return {
            table.name: session.execute(select(table).order_by(*table.primary_key)).all()
            for table in Base.metadata.sorted_tables
        }


def add_user_data(node):
    add_user(node.database, "ada", "correct horse", UserRole.ADMIN, "test")
    save_annotation(
        node.database,
        Annotation(input_id=1, number=1, images=3, stacks=1, marked_by="ada"),
        1,
        "",
    )
    with node.database.write() as transaction:
        measurement = MeasurementRow(
            key="k", name="µ", value=0.1 + 0.2, unit="", remark="", reported=True
        )
        finding = FindingRow(
            number=1, notes=["µm"], sections={"labels": [0]}, measurements=[measurement]
        )
        transaction.get(Job, 1).findings += [finding, FindingRow(number=2, notes=[])]
        transaction.add(Login(token_sha256="t", user_name="ada", secret="s"))
    shipped = ModelBundle.load(SHIPPED_DIRECTORY / "vessels")
    custom = ModelBundle.create(
        shipped.card.model_copy(update={"name": "own"}), shipped.weights + b"\0"
    )
    return node.node.models.activate_bundle(node.node.models.add_bundle(custom))


@pytest.mark.parametrize("source", ["sqlite", "postgresql"])
@pytest.mark.parametrize("target", ["sqlite", "postgresql"])
def test_restore_backup_any_database_pair_copies_everything(
    make_node, source_directory, backup, request, source, target
):
    def create_url(kind):
        return request.getfixturevalue("postgres").create_database() if kind != "sqlite" else None

    old = make_node("old", create_url(source))
    old.process_files(
        write_tiny_series(
            source_directory, "P1", 3, "CFM", SpecificCharacterSet="ISO_IR 192", PatientName=NAME
        )
    )
    old.process_files(write_tiny_series(source_directory, "P2"))
    old.receive(write_tiny_series(source_directory, "P3"))
    model = add_user_data(old)
    summary = run_backup(old, backup)
    assert (summary.lost, summary.file_count, summary.has_key) == ([], len(old.list_files()), True)
    assert verify_backup(old.node.settings, backup, ignore_progress).error_messages == []

    new = make_node("new", create_url(target))
    assert run_restore(new, backup).file_count == summary.file_count
    copy = dump_tables(new.database)
    assert copy["audit_records"].pop().action == Action.RESTORE
    assert copy == dump_tables(old.database) | {"logins": []}
    assert all(
        (new.root / name).read_bytes() == (old.root / name).read_bytes()
        for name in new.list_files()
    )
    assert new.node.models.get_active_card("vessels") == model

    new.process_files(write_tiny_series(source_directory, "P4"))
    assert [bool(job.delivered_at) for job in new.list_rows(Job)] == [True] * 4
    assert (verify_chain(new.database).violations, new.list_records("alarm")) == ([], [])


def test_restore_backup_unsent_deliveries_are_parked(node, make_node, source_directory, backup):
    node.receive(write_tiny_series(source_directory, "P3"))
    node.analyse()
    run_backup(node, backup)
    run_restore(new := make_node("new"), backup)
    new.deliver()
    assert new.list_rows(Job)[-1].delivered_at is None
    retry_parked(new.node, "ann")
    new.deliver()
    assert new.list_rows(Job)[-1].delivered_at


def test_restore_backup_withdrawal_rejects_results_sent_after_backup(
    node, make_node, source_directory, backup
):
    node.receive(write_tiny_series(source_directory, "P3"))
    node.analyse()
    run_backup(node, backup)
    node.deliver()
    run_restore(new := make_node("new"), backup)
    assert "A rejection note will be sent" in withdraw_job(new.node, 3, "ann")
    assert [row.state for row in new.list_rows(Delivery) if row.job_id == 3][-1] == "pending"


def test_metadata_lists_every_migrated_table(node):
    migrated = set(inspect(node.database.engine).get_table_names())
    assert migrated == {*Base.metadata.tables, "alembic_version"}


def test_open_snapshot_concurrent_writes_are_invisible(make_node, source_directory, database_url):
    node = make_node("node", database_url)
    node.receive(write_tiny_series(source_directory))
    with snapshot.open_snapshot(node.database) as session:
        assert len(session.scalars(select(Job.id)).all()) == 1
        node.process_files(write_tiny_series(source_directory))
        assert session.scalar(select(func.count()).select_from(Delivery)) == 0


def test_restore_backup_behind_checkpoint_is_recorded_and_verifies(
    node, make_node, source_directory, backup
):
    summary, files = run_backup(node, backup), node.list_files()
    node.process_files(write_tiny_series(source_directory, "later"))
    later, last = node.list_files() - files, verify_chain(node.database).head.number
    node.database.close()
    (node.root / "dermnode.db").unlink()

    restored = make_node("dermnode-data")
    assert run_restore(restored, backup).unclaimed_count == len(later)
    assert (restored.list_files(), list_data_files(restored.root / "unclaimed")) == (files, later)
    restored.process_files(write_tiny_series(source_directory, "next"))
    assert (verify_chain(restored.database).violations, restored.list_records("alarm")) == ([], [])
    (record,) = restored.list_records("restore")
    assert (record.id, record.actor) == (summary.record_count + 1, "ann")
    assert f"later ones, up to record {last}, are lost" in record.detail
    assert run_backup(restored, backup).lost == []


def test_adopt_restored_database_after_pg_restore_verifies(
    make_node, source_directory, postgres, tmp_path
):
    first, second, dump = postgres.create_database(), postgres.create_database(), tmp_path / "dump"
    node = make_node("node", first)
    node.process_files(write_tiny_series(source_directory, "P1"))
    node.process_files(write_tiny_series(source_directory, "P2"))
    subprocess.run([require_executable("pg_dump"), "-Fc", "-f", dump, first], check=True)
    purge_patient(node.node, summarise_patient_data(node.node, "P2", None), "ann")
    subprocess.run([require_executable("pg_restore"), "-d", second, dump], check=True)

    restored = make_node("node", second)
    assert [
        violation.violation_type for violation in verify_chain(restored.database).violations
    ] == [ViolationType.CUT_OFF]
    with pytest.raises(DermnodeError, match="missing or damaged"):
        adopt_restored_database(restored.node, False, "ann")
    adopt_restored_database(restored.node, True, "ann")
    restored.process_files(write_tiny_series(source_directory, "P3"))
    assert (verify_chain(restored.database).violations, restored.list_stored_patients()) == (
        [],
        {"P1", "P3"},
    )
    assert "with other tools" in restored.list_records("restore")[0].detail


def test_restore_backup_earlier_truncation_stays_visible(node, make_node, backup):
    tamper_with_trail(node.database, "DELETE FROM audit_records WHERE id > 4")
    run_backup(node, backup)
    assert (
        "record 5 was removed"
        in verify_backup(node.node.settings, backup, ignore_progress).error_messages[0]
    )
    new = make_node("new")
    run_restore(new, backup)
    assert [
        (violation.violation_type, violation.record_number)
        for violation in verify_chain(new.database).violations
    ] == [(ViolationType.REMOVED, 5)]


def test_create_backup_update_copies_new_and_deletes_purged(node, source_directory, backup):
    add_user_data(node)
    run_backup(node, backup)
    before = node.list_files()
    node.process_files(write_tiny_series(source_directory, "P3"))
    purge_patient(node.node, summarise_patient_data(node.node, "P1", None), "ann")
    node.node.models.activate_bundle(SHIPPED_DIRECTORY / "vessels")
    assert run_backup(node, backup).copied_count == len(node.list_files() - before)
    assert list_data_files(backup.root) == node.list_files()
    assert not list(backup.root.glob("models/active-*"))


def test_create_backup_concurrent_purge_is_included(node, backup, monkeypatch):
    def purge_first(*arguments):
        monkeypatch.undo()
        purge_patient(node.node, summarise_patient_data(node.node, "P1", None), "ann")
        return create_module.copy_files(*arguments)

    monkeypatch.setattr(create_module, "copy_files", purge_first)
    assert run_backup(node, backup).lost == []
    assert list_data_files(backup.root) == node.list_files()
    assert verify_backup(node.node.settings, backup, ignore_progress).error_messages == []


def test_create_backup_disk_full_is_recorded_and_keeps_previous(
    node, source_directory, backup, monkeypatch
):
    def raise_disk_full(*_):
        raise OSError(28, "No space left on device")

    summary = run_backup(node, backup)
    node.process_files(write_tiny_series(source_directory, "P3"))
    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr(shutil, "copyfile", raise_disk_full)
        run_backup(node, backup)
    assert node.list_records("backup")[-1].outcome == "failure"
    verification = verify_backup(node.node.settings, backup, ignore_progress)
    assert (verification.record_count, verification.error_messages) == (summary.record_count, [])
    assert run_backup(node, backup).file_count == len(node.list_files())


def test_backup_and_restore_wrong_target_is_refused(node, make_node, source_directory, backup):
    run_backup(node, backup)
    for source, directory, reason in [
        (node, source_directory, "neither empty nor a backup"),
        (node, node.root / "copy", "inside the data directory"),
        (make_node("emptied"), backup.root, "records that this node lacks"),
    ]:
        with pytest.raises(DermnodeError, match=reason):
            run_backup(source, BackupDirectory(directory))
    with pytest.raises(DermnodeError, match="in use"):
        run_restore(node, backup)
    with pytest.raises(DermnodeError, match="no finished backup"):
        run_restore(make_node("new"), BackupDirectory(source_directory))
    with pytest.raises(DatabaseError, match="nothing was restored"):
        adopt_restored_database(make_node("new").node, True, "ann")
    assert list_data_files(backup.root) == node.list_files()


def test_restore_backup_damaged_files_require_accept_losses(
    node, make_node, source_directory, backup
):
    files, photograph = node.list_files(), write_tiny_series(source_directory, "P3")
    node.receive(photograph)
    (only_file,) = node.list_files() - files
    node.receive(write_tiny_series(source_directory, "P4", 3, "CFM"))
    section = max(node.list_files() - files - {only_file})
    run_backup(node, backup)
    (backup.root / only_file).unlink()
    (backup.root / section).write_bytes(b"corrupt")
    assert len(verify_backup(node.node.settings, backup, ignore_progress).error_messages) == 2

    new = make_node("new")
    with pytest.raises(DermnodeError, match="damaged files: 2"):
        run_restore(new, backup)
    assert list_audit_records(new.database) == []
    assert run_restore(new, backup, accept_losses=True).lost == sorted([only_file, section])
    assert [record.patient_id for record in new.list_records("remove")] == ["P3", "P4"]
    new.process_files(photograph)
    *_, partial, sent_again = new.list_rows(Job)
    assert "incomplete" in partial.reason
    assert (sent_again.revision, sent_again.reason) == (2, "It is noise.")
    assert new.list_files()


@pytest.mark.parametrize("size", [0, 100, 50_000])
def test_restore_backup_truncated_database_is_refused(node, make_node, backup, size):
    run_backup(node, backup)
    backup.database_path.write_bytes(backup.database_path.read_bytes()[:size])
    with pytest.raises(DermnodeError, match="is damaged"):
        run_restore(make_node("new"), backup)


def test_create_backup_separate_key_directory_excludes_key(
    make_node, source_directory, backup, tmp_path
):
    old = make_node("old", audit={"key_dir": tmp_path / "safe"})
    old.process_files(write_tiny_series(source_directory))
    assert not run_backup(old, backup).has_key
    assert backup.key_store.read_key() is None

    keyless = make_node("keyless")
    with pytest.raises(DermnodeError, match="audit key is neither"):
        run_restore(keyless, backup)
    run_restore(keyless, backup, accept_losses=True)
    verification = verify_chain(keyless.database)
    assert (verification.violations, verification.first_number) == (
        [],
        keyless.list_records("new-key")[0].id,
    )

    new = make_node("new", audit={"key_dir": tmp_path / "safe"})
    run_restore(new, backup)
    assert (verify_chain(new.database).violations, verify_chain(new.database).first_number) == (
        [],
        1,
    )


def test_restore_backup_newer_schema_is_refused(node, make_node, backup):
    run_backup(node, backup)
    database = Database(f"sqlite:///{backup.database_path}", backup.key_store.path)
    tamper_with_trail(database, "UPDATE alembic_version SET version_num = '9999'")
    database.close()
    with pytest.raises(DatabaseError, match="later dermnode"):
        run_restore(make_node("new"), backup)


def test_backup_commands_report_counts_and_damage(node, tmp_path, monkeypatch):
    def run_command(*arguments):
        return CliRunner().invoke(app, arguments, catch_exceptions=False)

    monkeypatch.chdir(tmp_path)
    count = len(node.list_files())
    assert f"{count} files, {count} of them new" in run_command("create", "backup").stdout
    assert json.loads(run_command("create", "backup", "--json").stdout)["copied"] == 0
    assert "is whole" in run_command("verify", "backup").stdout

    name = min(node.list_files())
    for root in (node.root, tmp_path / "backup"):
        (root / name).write_bytes(b"corrupt")
    with pytest.raises(DermnodeError, match=f"damaged on the node.*{name}"):
        run_command("create", "another")
    failed = run_command("verify", "backup")
    assert (failed.exit_code, name in failed.stdout) == (1, True)

    monkeypatch.setenv("DERMNODE_DATA_DIR", "new")
    assert "Lost files: 1" in run_command("restore", "backup", "--accept-losses").stdout
    assert "on record" in run_command("adopt").stdout


def check_stored_files(node, **options):
    settings = node.node.settings.model_copy(update={"port": find_free_port()})
    return next(
        check for check in run_diagnostics(settings, **options) if check.name == "stored files"
    )


def test_backup_and_doctor_files_damaged_after_backup_fail_until_copied_back(
    node, backup, tmp_path, monkeypatch
):
    run_backup(node, backup)
    deleted, corrupt = sorted(node.list_files())[:2]
    (node.root / deleted).unlink()
    (node.root / corrupt).write_bytes((node.root / corrupt).read_bytes()[::-1])

    summary = run_backup(node, backup)
    assert (summary.recoverable, summary.lost) == ([deleted, corrupt], [])
    assert node.list_records("backup")[-1].outcome == "failure"
    monkeypatch.chdir(tmp_path)
    with pytest.raises(DermnodeError, match=f"intact in the backup.*2, such as {deleted}"):
        CliRunner().invoke(app, ["create", "backup"], catch_exceptions=False)
    result = check_stored_files(node)
    assert (result.status, f"{deleted}, {corrupt}" in result.detail) == (CheckStatus.FAILED, True)
    assert "damaged: 1," in check_stored_files(node, verify_checksums=False).detail
    with pytest.raises(DermnodeError, match="damaged files: 2"):
        adopt_restored_database(node.node, False, "ann")

    for name in summary.recoverable:
        shutil.copyfile(backup.root / name, node.root / name)
    assert run_backup(node, backup).describe_damage() == ""
    assert check_stored_files(node).status is CheckStatus.OK


def test_create_backup_corrupt_copy_is_replaced(node, backup):
    run_backup(node, backup)
    (backup.root / min(node.list_files())).write_bytes(b"corrupt")
    assert run_backup(node, backup).copied_count == 1
    assert verify_backup(node.node.settings, backup, ignore_progress).error_messages == []


def test_create_backup_corrupt_model_keeps_intact_copy(node, backup):
    add_user_data(node)
    run_backup(node, backup)
    (weights,) = node.root.glob("models/*/weights.*")
    weights.write_bytes(b"corrupt")
    assert run_backup(node, backup).recoverable == [f"models/{weights.parent.name}"]
    assert verify_backup(node.node.settings, backup, ignore_progress).error_messages == []
