"""dermnode jobs"""

from collections.abc import Callable
from typing import Annotated

import typer

from db.audit.events import Action
from db.job_queries import JobFilter, find_jobs, record_search
from db.jobs import get_job
from db.tables import DeliveryState, JobState
from models.errors import DermnodeError
from worker.admin import jobs as operations
from worker.analyses.registry import ANALYSES, get_analysis
from worker.cli.job_output import build_job_details, build_job_summary, print_job, print_jobs
from worker.cli.options import ConfigOption, JsonOption
from worker.cli.output import create_app, get_cli_actor, print_json, print_line
from worker.errors import REPORTABLE_ERRORS
from worker.node import Node
from worker.text.date_parsing import parse_period

app = create_app(
    "List, show, retry, reanalyze, resend and withdraw jobs.", "dermnode jobs list --state held"
)
JobIdsArgument = Annotated[list[int] | None, typer.Argument(metavar="[JOB]...", show_default=False)]


@app.command("list", epilog="Example: dermnode jobs list --state held --since yesterday")
def list_jobs(
    state: Annotated[JobState | None, typer.Option(case_sensitive=False)] = None,
    delivery: Annotated[
        DeliveryState | None, typer.Option(case_sensitive=False, help="Has such a delivery.")
    ] = None,
    kind: Annotated[
        str | None,
        typer.Option(
            metavar="|".join(ANALYSES), parser=lambda name: get_analysis(name.lower()).name
        ),
    ] = None,
    search: Annotated[
        str | None, typer.Option(help="Patient ID, accession, study UID, or part of a name.")
    ] = None,
    issuer: Annotated[str | None, typer.Option(help='Issuer of Patient ID; "" for none.')] = None,
    since: Annotated[str | None, typer.Option(help="A date, or such as 'yesterday'.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=100_000)] = 50,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """List jobs, newest first."""
    node = Node.open_existing(config)
    start = parse_period(since).start if since else None
    job_filter = JobFilter(
        state=state, kind=kind, text=search, delivery=delivery, since=start, issuer=issuer
    )
    with node.database.read() as session:
        jobs = find_jobs(session, job_filter, limit)
        summaries = [build_job_summary(job) for job in jobs]
    with node.database.write() as transaction:
        record_search(transaction, job_filter, jobs, get_cli_actor())
    if as_json:
        print_json(summaries)
    else:
        print_jobs(summaries)


@app.command("show", epilog="Example: dermnode jobs show 12")
def show_job(job: int, as_json: JsonOption = False, config: ConfigOption = None) -> None:
    """Show a job's state and reason, measurements, deliveries and history."""
    node = Node.open_existing(config)
    with node.database.write() as transaction:
        row = get_job(transaction, job)
        details = build_job_details(node, transaction, row)
        transaction.record_event(Action.VIEW, row, actor=get_cli_actor())
    if as_json:
        print_json(details)
    else:
        print_job(details)


@app.command("retry", epilog="Example: dermnode jobs retry --parked")
def retry_deliveries(
    jobs: JobIdsArgument = None,
    parked: Annotated[bool, typer.Option("--parked", help="Every parked delivery.")] = False,
    config: ConfigOption = None,
) -> None:
    """Send pending and parked objects now. Nothing is analysed again."""
    if not (jobs or parked):
        raise typer.BadParameter("give jobs or --parked")
    node = Node.open_existing(config)
    if parked:
        print(operations.retry_parked(node, get_cli_actor()))
    _apply_to_jobs(operations.retry_job, node, jobs or [])


@app.command("reanalyze", epilog="Example: dermnode jobs reanalyze 12")
def reanalyse_jobs(
    jobs: JobIdsArgument = None,
    failed: Annotated[bool, typer.Option("--failed", help="Every failed job.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    config: ConfigOption = None,
) -> None:
    """Analyse a held, failed, declined or withdrawn job again, and send the new results."""
    if not (jobs or failed):
        raise typer.BadParameter("give jobs or --failed")
    node = Node.open_existing(config)
    failed_ids = operations.list_failed_jobs(node) if failed else []
    if failed and not failed_ids:
        print("No job has failed.")

    def confirm_and_reanalyze(node: Node, job_id: int, actor: str) -> str:
        with node.database.read() as session:
            job = get_job(session, job_id)
            status, consequences = job.status, operations.describe_reanalysis(job)
        if not yes:
            typer.confirm(f"{consequences} Continue?", abort=True)
        return operations.reanalyse_job(node, job_id, actor, status)

    _apply_to_jobs(confirm_and_reanalyze, node, [*(jobs or ()), *failed_ids])


@app.command("resend", epilog="Example: dermnode jobs resend 12")
def resend_results(
    jobs: Annotated[list[int], typer.Argument(metavar="JOB...")], config: ConfigOption = None
) -> None:
    """Send a job's results again, with the same UIDs and bytes.

    They go where the settings now say: to new destinations too, and each gets its present choice
    of objects. A device's originals go with them.
    """
    _apply_to_jobs(operations.resend_job, Node.open_existing(config), jobs)


@app.command("withdraw", epilog="Example: dermnode jobs withdraw --model 3fa1c2")
def withdraw_results(
    jobs: JobIdsArgument = None,
    model: Annotated[
        str | None, typer.Option(help="Every result of the model whose name or hash begins so.")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    config: ConfigOption = None,
) -> None:
    """Cancel what is unsent, and send a rejection note for the rest."""
    if bool(jobs) == bool(model):
        raise typer.BadParameter("give either jobs or --model")
    node = Node.open_existing(config)
    if model:
        sha256, label = operations.find_used_model(node, model)
        if not (jobs := operations.list_model_jobs(node, sha256)):
            raise DermnodeError(f"{label} has no results to withdraw")
        if any(
            node.models.get_active_card(kind).sha256 == sha256
            for kind in node.models.list_active_directories()
        ):
            print_line(
                f"{label} is still active, and will measure new studies; see `dermnode models`."
            )
        if not yes:
            typer.confirm(f"Withdraw every job that {label} measured ({len(jobs)})?", abort=True)
    _apply_to_jobs(operations.withdraw_job, node, jobs or [])


def _apply_to_jobs(
    operation: Callable[[Node, int, str], str], node: Node, job_ids: list[int]
) -> None:
    """Print the outcome for each job. Errors are raised together, after the last job."""
    errors = []
    for job_id in dict.fromkeys(job_ids):
        try:
            print(operation(node, job_id, get_cli_actor()))
        except REPORTABLE_ERRORS as error:
            errors.append(str(error))
    if errors:
        raise DermnodeError("; ".join(errors))
