"""dermnode backup"""

from pathlib import Path
from typing import Annotated

import typer

from models.errors import DermnodeError
from worker.backup.create import create_backup
from worker.backup.directory import BackupDirectory
from worker.backup.restore import RestoreSummary, adopt_restored_database, restore_backup
from worker.backup.verify import verify_backup
from worker.cli.options import ConfigOption, JsonOption
from worker.cli.output import create_app, escape_control_characters, get_cli_actor, print_json
from worker.cli.progress import Progress
from worker.config.loader import load_settings
from worker.node import Node
from worker.storage.data_directory import UNCLAIMED_DIRECTORY

app = create_app("Back up and restore the node's state.", "dermnode backup create /mnt/backup/node")

DirectoryArgument = Annotated[Path, typer.Argument(metavar="DIR", help="The backup's directory.")]
AcceptLossesOption = Annotated[
    bool,
    typer.Option("--accept-losses", help="Continue despite missing files, or a lost audit key."),
]


@app.command("create", epilog="Example: dermnode backup create /mnt/backup/node")
def write_backup(
    directory: DirectoryArgument, config: ConfigOption = None, as_json: JsonOption = False
) -> None:
    """Copy the database, images, results and models, while the node runs.

    An earlier backup in DIR is brought up to date: only files that are new, or damaged there,
    are copied. Exits with 1 if a file is missing or damaged on the node.
    """
    node = Node.open_existing(config)
    with Progress() as progress:
        summary = create_backup(
            node, BackupDirectory(directory.absolute()), get_cli_actor(), progress
        )
    if as_json:
        print_json(
            {
                "records": summary.record_count,
                "files": summary.file_count,
                "copied": summary.copied_count,
                "has_key": summary.has_key,
                "lost": summary.lost,
                "recoverable": summary.recoverable,
            }
        )
    else:
        print(
            f"{directory} has {summary.record_count:,} audit records"
            f" and {summary.file_count:,} files",
            end="",
        )
        print(f", {summary.copied_count:,} of them new.")
        if not summary.has_key:
            print(f"The audit key is not in it. Keep a copy of {node.settings.audit_key_dir}/key.")
    if damage := summary.describe_damage():
        raise DermnodeError(f"{damage}. --json lists them all")


@app.command("verify", epilog="Example: dermnode backup verify /mnt/backup/node")
def check_backup(
    directory: DirectoryArgument, config: ConfigOption = None, as_json: JsonOption = False
) -> None:
    """Check a backup's database, audit trail, files and models. Exits with 1 if any is damaged."""
    with Progress() as progress:
        verification = verify_backup(load_settings(config), BackupDirectory(directory), progress)
    if as_json:
        print_json(
            {
                "made_at": verification.created_at,
                "records": verification.record_count,
                "files": verification.file_count,
                "faults": verification.error_messages,
            }
        )
    elif verification.error_messages:
        print(
            "The backup is NOT whole:",
            *map(escape_control_characters, verification.error_messages),
            sep="\n  ",
        )
    else:
        print(
            f"The backup of {escape_control_characters(verification.created_at)} UTC is whole",
            end="",
        )
        print(f": {verification.record_count:,} audit records, {verification.file_count:,} files.")
    raise typer.Exit(1 if verification.error_messages else 0)


@app.command("restore", epilog="Example: dermnode backup restore /mnt/backup/node")
def restore_node(
    directory: DirectoryArgument,
    accept_losses: AcceptLossesOption = False,
    config: ConfigOption = None,
) -> None:
    """Fill a node whose database is still empty, on SQLite or PostgreSQL, from a backup."""
    node, backup = Node.open(load_settings(config)), BackupDirectory(directory.absolute())
    with Progress() as progress:
        summary = restore_backup(node, backup, accept_losses, get_cli_actor(), progress)
    _print_restore_summary(node, summary)


@app.command("adopt", epilog="Example: dermnode backup adopt")
def adopt_database(accept_losses: AcceptLossesOption = False, config: ConfigOption = None) -> None:
    """Record a restore made with other tools, such as pg_restore. Run it before `serve`."""
    node = Node.open_existing(config)
    with Progress() as progress:
        summary = adopt_restored_database(node, accept_losses, get_cli_actor(), progress)
    _print_restore_summary(node, summary)


def _print_restore_summary(node: Node, summary: RestoreSummary) -> None:
    print(f"The restore is on record. {node.data_directory.root} has {summary.file_count:,} files.")
    if summary.lost:
        print(f"Lost files: {len(summary.lost):,}. See `dermnode audit list --action remove`.")
    if summary.unclaimed_count:
        print(
            f"Files that the restored database does not know: {summary.unclaimed_count:,}."
            " They are now"
            f" in {node.data_directory / UNCLAIMED_DIRECTORY}; resend its images, then delete it."
        )
    print("Start the node, and send it again what it received after the backup.")
