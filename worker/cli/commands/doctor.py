"""dermnode doctor"""

from typing import Annotated

import typer

from models.errors import DermnodeError
from worker.cli.options import ConfigOption, JsonOption
from worker.cli.output import create_app, get_cli_actor, print_json, print_table
from worker.cli.progress import show_progress_bar

app = create_app()


@app.command("doctor", epilog="Example: dermnode doctor --send-test")
def run_checks(
    send_test: Annotated[
        bool,
        typer.Option(
            "--send-test",
            help="Also send a phantom study with its results to every destination, paused or not, "
            "to try your viewer with.",
        ),
    ] = False,
    skip_checksums: Annotated[
        bool, typer.Option("--skip-checksums", help="Check only that stored files exist.")
    ] = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check the settings, disk, database, audit key, stored files, broker, models and every peer.

    Run it as the service's user. It exits with an error if a check fails, but not for a warning.
    """
    from worker.admin.diagnostics import CheckStatus
    from worker.admin.doctor import check_installation

    with show_progress_bar("Checking"):
        checks = check_installation(config, not skip_checksums, send_test, get_cli_actor())
    rows = [{"name": check.name, "grade": check.status, "detail": check.detail} for check in checks]
    if as_json:
        print_json(rows)
    else:
        print_table(("Check", "Result", "Detail"), (list(row.values()) for row in rows))
    if failed_names := [check.name for check in checks if check.status is CheckStatus.FAILED]:
        raise DermnodeError(f"failed: {', '.join(failed_names)}")
