"""The `dermnode` command. Only the module of the command that runs is imported."""

import os
import sys
from importlib import import_module

import typer

from worker.config.log_setup import configure_libraries
from worker.errors import REPORTABLE_ERRORS

COMMANDS = {
    "demo": "Send one simulated study of each modality through a node and a small PACS.",
    "init": "Write a commented dermnode.toml.",
    "serve": "Run the node: receiver, workers, sweeper and console.",
    "doctor": "Check settings, database, broker, disk, models and peers.",
    "analyze": "Analyse files or directories, with no service running.",
    "scan": "Turn a tree of exported stacks into a manifest to fill in.",
    "label": "Annotate strata in the browser, saved into a manifest.",
    "import": "Turn exported image files into standard DICOM.",
    "fetch": "Analyse studies that are already in a PACS.",
    "simulate": "Write simulated DICOM studies and their ground truth.",
    "train": "Train a model from a manifest.",
    "evaluate": "Measure a model against a manifest.",
    "models": "List, show, add and activate models.",
    "jobs": "List, show, retry, reanalyze, resend and withdraw jobs.",
    "audit": "List, verify and export the audit trail.",
    "users": "Add, list and remove console users.",
    "purge": "Remove one patient's images and results.",
    "backup": "Back up and restore the node's state.",
}


def main() -> None:
    """Run the command in `sys.argv`. An expected error exits with its message and status 1."""
    os.umask(0o077)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    configure_libraries()
    name, *arguments = sys.argv[1:] or ["--help"]
    try:
        if name in COMMANDS:
            module_name = "import_" if name == "import" else name
            import_module(f"worker.cli.commands.{module_name}").app(
                arguments, prog_name=f"dermnode {name}"
            )
        else:
            _create_overview_app()([name, *arguments], prog_name="dermnode")
    except (*REPORTABLE_ERRORS, OSError) as error:
        sys.exit(f"dermnode: {error}")


def _create_overview_app() -> typer.Typer:
    app = typer.Typer(
        help="Finds skin strata in confocal stacks, and lesions and vessels in dermoscopy.",
        epilog="Example: dermnode demo",
        add_completion=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )

    @app.callback(invoke_without_command=True)
    def handle_options(
        version: bool = typer.Option(False, "--version", help="Show the version."),
    ) -> None:
        if version:
            print(import_module("importlib.metadata").version("dermnode"))

    for name, summary in COMMANDS.items():
        app.command(name, help=summary)(lambda: None)
    return app
