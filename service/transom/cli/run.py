"""`transom run`"""

import gc
import itertools
import logging
import os
import signal
import threading
import time
from enum import StrEnum
from typing import Annotated

import typer

from transom.cli.options import ConfigArgument, PipelineOption


class LogFormat(StrEnum):
    text = "text"
    json = "json"


def run(
    config: ConfigArgument,
    pipeline: PipelineOption = None,
    log_format: Annotated[LogFormat, typer.Option(help="How to write the log.")] = LogFormat.text,
) -> None:
    """Run one worker of every pipeline. Start more for more throughput."""
    # A handler that raised would make the Kafka client drop records that it has already counted as read.
    signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda received, _: signals.append(received))
    # Imports make objects that last, and a batch tens of thousands without cycles: collecting is waste.
    gc.set_threshold(200_000, 10, 10)

    from transom.context import batch_shares
    from transom.kafka.confluent import ConfluentClient
    from transom.kafka.confluent.readers import why_python_reads
    from transom.kafka.confluent.shared import SharedClients
    from transom.observe import serve
    from transom.observe.logs import configure_logging
    from transom.plan import load
    from transom.runtime.open_files import raise_limit
    from transom.runtime.worker import STOP_S, Worker

    deployment = load(config).only(pipeline)
    configure_logging(log_format.value)
    logger = logging.getLogger("transom")
    if warning := raise_limit(len(deployment.plans)):
        logger.warning("%s", warning)
    gc.freeze()

    kafka, shares = deployment.config.kafka, batch_shares(deployment.config)
    shared, why_python = SharedClients(kafka), why_python_reads(kafka)
    worker = Worker(deployment, lambda: ConfluentClient(kafka, shares, shared))
    with serve(deployment.config.http, worker.reports, worker.queries) as url, worker:
        logger.info("running %s; status at %s", ", ".join(deployment.plans), url)
        logger.info("input is read %s", f"in Python: {why_python}" if why_python else "by the native reader")
        turns = itertools.count()
        while worker.running and not signals:
            if next(turns) % 10 == 0:
                worker.reports()  # so that a stall is logged even if nobody asks
            time.sleep(0.1)
        logger.info("stopping" if signals else "every pipeline has halted")
        # Closing the clients can wait for Kafka too, one after the other, and so can Python's own exit.
        deadline = threading.Timer(STOP_S, _give_up, [0 if signals else 1])
        deadline.daemon = True
        deadline.start()
    if worker.running:
        deadline.join()
    shared.close()
    if not signals:
        deadline.cancel()
    if all(report.state == "halted" for report in worker.reports()):
        raise typer.Exit(1)


def _give_up(code: int) -> None:
    logging.getLogger("transom").warning("Kafka does not answer; what was not committed will be read again")
    os._exit(code)  # the clients' threads would hold up a normal exit
