"""dermnode label"""

import signal
import threading
import webbrowser
from pathlib import Path
from typing import Annotated

import typer

from worker.cli.output import create_app, print_line

app = create_app()


@app.command("label", epilog="Example: dermnode label exports/manifest.csv")
def label_stacks(
    manifest: Annotated[Path, typer.Argument(help="A manifest of stacks, as `scan` writes it.")],
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="On this computer only; 0 takes a free one.")
    ] = 0,
    browser: Annotated[bool, typer.Option(help="Open the link in the default browser.")] = True,
) -> None:
    """Annotate strata in the browser. Each annotation is saved into the manifest at once."""
    from worker.console.label_app import LabelSession
    from worker.console.server import bind_socket, run_server

    stop_event = threading.Event()
    session = LabelSession(manifest, stop_event.set)
    server_socket = bind_socket("127.0.0.1", port, "--port")
    url = f"http://127.0.0.1:{server_socket.getsockname()[1]}{session.link}"

    def print_url() -> None:
        print(f"Open this link, which works once. Press Ctrl+C to finish.\n{url}", flush=True)
        if browser:
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()

    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: stop_event.set())
    run_server(session.create_app(), server_socket, None, stop_event, print_url)
    print_line(f"The annotations are in {manifest}.")
