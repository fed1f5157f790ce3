"""dermnode init"""

from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

from models.errors import DermnodeError
from worker.cli.output import create_app

app = create_app()


@app.command("init", epilog="Example: dermnode init --config /etc/dermnode/dermnode.toml")
def write_settings(
    config: Annotated[Path, typer.Option(help="The file to write.")] = Path("dermnode.toml"),
) -> None:
    """Write a settings file in which every setting is explained and commented out."""
    if config.exists():
        raise DermnodeError(f"{config} exists already, and was not changed")
    config.parent.mkdir(parents=True, exist_ok=True)
    config.write_bytes(files("worker").joinpath("dermnode.example.toml").read_bytes())
    print(f"Wrote {config}. Name your PACS under [[destinations]], then run `dermnode doctor`.")
