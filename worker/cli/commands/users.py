"""dermnode users"""

import sys
from typing import Annotated

import typer

from db.users import (
    MIN_PASSWORD_LENGTH,
    UserRole,
    add_user,
    list_users,
    normalise_user_name,
    remove_user,
)
from worker.cli.options import ConfigOption, JsonOption
from worker.cli.output import create_app, get_cli_actor, print_json, print_table
from worker.config.loader import load_settings
from worker.node import Node

app = create_app("Add, list and remove console users.", "dermnode users add ada --role admin")

NameArgument = Annotated[
    str, typer.Argument(help="The name to log in with. Letter case does not matter.")
]


@app.command("add", epilog="Example: dermnode users add ada --role admin")
def create_user(
    name: NameArgument,
    role: Annotated[
        UserRole, typer.Option(help="A viewer views and annotates; an admin may do everything.")
    ] = UserRole.VIEWER,
    config: ConfigOption = None,
) -> None:
    """Add a user. The password is asked for, or read from a pipe."""
    node = Node.open(load_settings(config))
    if sys.stdin.isatty():
        prompt = f"Password (at least {MIN_PASSWORD_LENGTH} characters)"
        password = typer.prompt(prompt, hide_input=True, confirmation_prompt=True)
    else:
        password = sys.stdin.readline().rstrip("\r\n")
    add_user(node.database, name, password, role, get_cli_actor())
    print(f"Added {normalise_user_name(name)} as {role} to the node in {node.settings.data_dir}.")


@app.command("list", epilog="Example: dermnode users list --json")
def show_users(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """List the users."""
    with Node.open_existing(config).database.read() as session:
        rows = [(user.name, user.role, user.created_at) for user in list_users(session)]
    if as_json:
        print_json([dict(zip(("name", "role", "added"), row, strict=True)) for row in rows])
    elif rows:
        print_table(("Name", "Role", "Added (UTC)"), rows)
    else:
        print("There are no users yet. Add one: dermnode users add NAME --role admin")


@app.command("remove", epilog="Example: dermnode users remove ada")
def delete_user(name: NameArgument, config: ConfigOption = None) -> None:
    """Remove a user, and end their sessions."""
    remove_user(Node.open_existing(config).database, name, get_cli_actor())
    print(f"Removed {normalise_user_name(name)}.")
