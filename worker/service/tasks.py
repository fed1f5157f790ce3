"""The Celery tasks, and the worker that runs them."""

import gc
import logging
import os
from collections.abc import Callable, Sequence
from functools import partial

from celery.signals import setup_logging, worker_ready

from worker.analyses.registry import exclude_required
from worker.messaging.broker import DELIVERY_QUEUE, Broker, get_task_name
from worker.messaging.dispatcher import TaskDispatcher
from worker.node import Node
from worker.periodic import log_and_suppress_errors


def run_analysis_worker(node: Node, queues: Sequence[str], on_ready: Callable[[], None]) -> None:
    """Load the models, then run jobs from `queues` one at a time, until SIGTERM."""
    from worker.pipeline.job_analysis import RunnerCache
    from worker.pipeline.job_runner import run_job

    runners, dispatcher = RunnerCache(node), TaskDispatcher(node)
    # A required analysis rarely gets a job of its own, so its second copy is loaded on demand.
    for queue in exclude_required(queues):
        with log_and_suppress_errors(f"loading the {queue} model"):
            runners[queue].warm_up()

    analyse = partial(run_job, node, runners, dispatcher)
    _run_celery_worker(node, analyse, queues, on_ready, pool_cls="solo", concurrency=1)


def run_delivery_worker(node: Node, on_ready: Callable[[], None]) -> None:
    """Run deliveries until SIGTERM, in enough threads that no destination blocks another."""
    from db.dispatch import MAX_OUTSTANDING_MESSAGES
    from worker.pipeline.delivery import run_delivery

    deliver = partial(run_delivery, node, TaskDispatcher(node))
    # Twice the limit: a thread may still await storage commitment after releasing its batch.
    thread_count = 2 * MAX_OUTSTANDING_MESSAGES * max(1, len(node.settings.destinations))
    options = {"pool_cls": "threads", "concurrency": thread_count, "prefetch_multiplier": 0}
    _run_celery_worker(node, deliver, [DELIVERY_QUEUE], on_ready, **options)


def _run_celery_worker(
    node: Node,
    task: Callable[[int], None],
    queues: Sequence[str],
    on_ready: Callable[[], None],
    **options: object,
) -> None:
    """Messages are acknowledged on receipt; the sweeper finds unfinished work in SQL."""

    def run_task(row_id: int) -> None:
        with log_and_suppress_errors(f"a task on the {queues[0]} queue"):
            task(row_id)

    gc.freeze()  # a full collection of the loaded modules and models would delay a job
    app = Broker(node.settings).app
    app.task(name=get_task_name(queues[0]))(run_task)
    setup_logging.connect(lambda **_: None, weak=False)  # keeps our log handlers
    worker_ready.connect(lambda **_: on_ready(), weak=False)
    logging.getLogger("celery").setLevel(logging.ERROR)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Celery prints a shutdown notice to stdout
    app.Worker(
        queues=list(queues),
        quiet=True,
        redirect_stdouts=False,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
        **options,
    ).start()
