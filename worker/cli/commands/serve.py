"""dermnode serve"""

from typing import Annotated

import typer

from worker.cli.options import ConfigOption
from worker.cli.output import create_app, get_cli_actor
from worker.config.loader import load_settings
from worker.process_roles import ALL_ROLES, list_role_names

app = create_app()


@app.command("serve", epilog="Example: dermnode serve --send-to PACS@127.0.0.1:4242")
def serve_node(
    port: Annotated[int | None, typer.Option(help="For DICOM.  [default: 11112]")] = None,
    console_port: Annotated[int | None, typer.Option(help="[default: 11180]")] = None,
    send_to: Annotated[
        list[str] | None,
        typer.Option(metavar="AET@HOST:PORT", help="Replaces the settings' destinations."),
    ] = None,
    research: Annotated[
        bool, typer.Option("--research", help="Mark the --send-to destinations as research ones.")
    ] = False,
    role: Annotated[
        list[str] | None,
        typer.Option(
            metavar="|".join(list_role_names()),
            help="Run only this; may be repeated.  [default: all]",
        ),
    ] = None,
    config: ConfigOption = None,
) -> None:
    """Run the node until it gets SIGTERM or Ctrl-C. A role that dies is started again."""
    from worker.service.serve import run_node

    if unknown_roles := set(role or ()) - set(list_role_names()):
        raise typer.BadParameter(
            f"{min(unknown_roles)!r} is not one of {', '.join(list_role_names())}",
            param_hint="--role",
        )
    if research and not send_to:
        raise typer.BadParameter("goes with --send-to", param_hint="--research")
    settings = load_settings(
        config,
        port=port,
        console=None if console_port is None else {"port": console_port},
        destinations=send_to
        and [{"address": address, "research": research} for address in send_to],
    )
    run_node(settings, role or ALL_ROLES, get_cli_actor())
