"""The first page: alerts, queues and daily statistics. It shows no patient data."""

from concurrent.futures import ThreadPoolExecutor

from fastapi import APIRouter, Request, Response

from db.daily_statistics import get_daily_statistics
from db.health import get_health
from dicom_node.net.store_scu import send_echo
from models.errors import DermnodeError
from worker.analyses.registry import ANALYSES
from worker.config.schema import Destination, Settings
from worker.console.alerts import list_alerts
from worker.console.auth import Viewer
from worker.console.charts import build_bar_chart
from worker.console.templating import format_duration, render_page
from worker.text.number_formatting import format_count

router = APIRouter()

_DAY_COUNT = 14
_ECHO_TIMEOUT_S = 5


@router.get("/")
def show_overview(request: Request, context: Viewer, echo: bool = False) -> Response:
    """Show the overview. Only with `echo` does it contact the destinations, and wait for them.

    overview.js requests that after the page has loaded, and replaces the affected sections.
    """
    node = context.node
    unpaused = [destination for destination in node.settings.destinations if not destination.paused]
    echo_errors = _echo_destinations(node.settings, unpaused) if echo and unpaused else {}
    with node.database.read() as session:
        health = get_health(session)
        days = get_daily_statistics(session, _DAY_COUNT)
        alerts = list_alerts(node, session, health, echo_errors, alarms_since=days[0].start)
    active_names = node.models.list_active_directories()
    return render_page(
        request,
        "overview.html",
        health=health,
        alerts=alerts,
        is_echo_pending=bool(unpaused) and not echo,
        echo_errors=echo_errors,
        days=days,
        volume_chart=build_bar_chart(
            [day.jobs for day in days], lambda count: format_count(int(count), "job")
        ),
        turnaround_chart=build_bar_chart([day.turnaround_s for day in days], format_duration),
        backlogs={destination.name: destination for destination in health.destinations},
        active_cards=[
            (analysis, node.models.get_active_card(name) if name in active_names else None)
            for name, analysis in ANALYSES.items()
        ],
        free_gb=node.data_directory.get_free_bytes() / 1e9,
    )


def _echo_destinations(settings: Settings, destinations: list[Destination]) -> dict[str, str]:
    """Return the error of each destination that fails a C-ECHO or its DICOMweb equivalent.

    While nothing is being sent, the database cannot tell that a destination is down.
    """
    timeout_s = min(_ECHO_TIMEOUT_S, settings.timing.peer_timeout_s)

    def echo_destination(destination: Destination) -> tuple[str, str]:
        try:
            send_echo(destination.peer, settings.ae_title, timeout_s)
        except DermnodeError as error:
            return destination.name, str(error)
        return destination.name, ""

    with ThreadPoolExecutor(len(destinations)) as pool:
        return {name: error for name, error in pool.map(echo_destination, destinations) if error}
