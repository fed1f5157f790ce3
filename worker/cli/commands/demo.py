"""dermnode demo"""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from worker.cli.output import create_app

app = create_app()


@app.command("demo", epilog="Example: dermnode demo --keep")
def start_demo(
    directory: Annotated[
        Path | None, typer.Option("--out", help="An empty directory.  [default: a temporary one]")
    ] = None,
    keep: Annotated[
        bool, typer.Option("--keep", help="Leave the node and its console running until Ctrl-C.")
    ] = False,
) -> None:
    """Start a node and a small PACS on loopback, and send a simulated study of each modality."""
    from worker.cli.demo_runner import run_demo

    run_demo((directory or Path(tempfile.mkdtemp(prefix="dermnode-demo-"))).absolute(), keep)
