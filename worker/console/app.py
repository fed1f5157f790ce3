"""The console as a role of `dermnode serve`."""

import threading
from collections.abc import Callable

from fastapi import FastAPI

from dicom_node.net.tls import create_server_context
from worker.console import auth
from worker.console.middleware import create_base_app
from worker.console.routes import (
    annotations,
    audit,
    job_detail,
    job_downloads,
    job_images,
    job_list,
    models,
    overview,
)
from worker.console.routes.monitoring import create_monitoring_router
from worker.console.server import bind_socket, run_server
from worker.node import Node

ROUTE_MODULES = (
    *(auth, overview, job_list, job_detail, job_images),
    *(job_downloads, annotations, models, audit),
)


def create_console_app(node: Node) -> FastAPI:
    """Build the application, with every page and the monitoring endpoints."""
    app = create_base_app()
    app.state.console = auth.ConsoleState.from_node(node)
    for module in ROUTE_MODULES:
        app.include_router(module.router)
    app.include_router(create_monitoring_router(node))
    return app


def serve_console(node: Node, stop: threading.Event, on_ready: Callable[[], None]) -> None:
    """Serve until `stop` is set. Calls `on_ready` once the socket accepts connections."""
    settings = node.settings.console
    tls = create_server_context(settings.tls.files) if settings.tls else None
    app = create_console_app(node)
    listener = bind_socket(settings.host, settings.port, "`port` or `host` under [console]")
    run_server(app, listener, tls, stop, on_ready)
