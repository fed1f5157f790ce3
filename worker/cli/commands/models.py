"""dermnode models"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from worker.cli.options import ConfigOption, JsonOption
from worker.cli.output import (
    create_app,
    get_cli_actor,
    print_json,
    print_line,
    print_table,
)

if TYPE_CHECKING:
    from worker.storage.model_store import ModelStore

app = create_app("List, show, add and activate models.", "dermnode models activate my-model")
ModelArgument = Annotated[
    str,
    typer.Argument(metavar="MODEL", help="A name, the start of a hash, or a bundle's directory."),
]


@app.command("list", epilog="Example: dermnode models list --json")
def list_models(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """List the models, and which of each analysis is active."""
    from worker.analyses.registry import find_unmet_criterion

    store = _open_model_store(config)
    active_directories = store.list_active_directories().values()
    rows = [
        {
            "hash": card.sha256 if as_json else card.sha256[:12],
            "kind": card.kind,
            "name": card.name,
            "version": card.version,
            "state": "active" if directory in active_directories else "spare",
            "evaluated_on": card.evaluation and card.evaluation.images,
            "measures": "phantoms only" if find_unmet_criterion(card) else "patients",
        }
        for directory, card in store.list_models().items()
    ]
    if as_json:
        print_json(rows)
    else:
        headings = [name.replace("_", " ").capitalize() for name in rows[0]]
        print_table(headings, (list(row.values()) for row in rows))


@app.command("show", epilog="Example: dermnode models show my-model")
def show_model(
    model: ModelArgument, config: ConfigOption = None, as_json: JsonOption = False
) -> None:
    """Show a model's card: its training data and its evaluation."""
    from models.bundle import ModelBundle
    from worker.batch.model_lookup import resolve_model_directory
    from worker.cli.model_output import print_card, serialise_card

    card = ModelBundle.load(resolve_model_directory(_open_model_store(config), model)).card
    if as_json:
        print_json(serialise_card(card))
    else:
        print_card(card)


@app.command("add", epilog="Example: dermnode models add my-model --activate")
def add_model(
    bundle: Annotated[
        Path, typer.Argument(metavar="BUNDLE", help="The directory that `train` wrote.")
    ],
    activate: Annotated[bool, typer.Option("--activate", help="Also activate it.")] = False,
    config: ConfigOption = None,
) -> None:
    """Copy a model into the data directory."""
    _install_model(bundle, config, activate)


@app.command("activate", epilog="Example: dermnode models activate my-model")
def activate_model(model: ModelArgument, config: ConfigOption = None) -> None:
    """Use a model from the next job on. Jobs that were held for lack of it then run."""
    from worker.batch.model_lookup import resolve_model_directory

    _install_model(resolve_model_directory(_open_model_store(config), model), config, activate=True)


def _install_model(directory: Path, config: Path | None, activate: bool) -> None:
    from worker.admin.model_installation import install_model
    from worker.cli.model_output import describe_permitted_use
    from worker.config.loader import load_settings

    settings = load_settings(config)
    card = install_model(settings, directory, get_cli_actor(), activate=activate)
    if activate:
        print_line(f"{card.label} is now the {card.kind} model in {settings.data_dir}")
        print(describe_permitted_use(card))
    else:
        print_line(f"{card.label} is in {settings.data_dir}")
        print(f"To activate it: dermnode models activate {card.sha256[:12]}")


def _open_model_store(config: Path | None) -> ModelStore:
    from worker.config.loader import load_settings
    from worker.storage.model_store import ModelStore

    return ModelStore(load_settings(config).data_dir)
