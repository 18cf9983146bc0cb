"""Pytest fixtures that run a config on real Kafka. Enable them with

pytest_plugins = ["transom.testing.kafka"]
"""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Protocol

import pytest

from transom.testing.container import kafka_container
from transom.testing.live import LiveWorker, Record, live_worker

__all__ = ["LiveWorker", "Record", "RunTransom", "run_transom", "transom_kafka"]


class RunTransom(Protocol):
    def __call__(
        self, config: str | Path, *, partitions: int = 1, schema_registry: str | None = None
    ) -> LiveWorker: ...


@pytest.fixture(scope="session")
def transom_kafka() -> Iterator[str]:
    """The bootstrap address of Kafka in a container. Override it to use a broker of your own."""
    with kafka_container() as bootstrap:
        yield bootstrap


@pytest.fixture
def run_transom(transom_kafka: str) -> Iterator[RunTransom]:
    """Call it with a config file to get a ready worker, on empty topics of its own."""
    with ExitStack() as cleanup:

        def run(config: str | Path, *, partitions: int = 1, schema_registry: str | None = None) -> LiveWorker:
            return cleanup.enter_context(
                live_worker(Path(config), transom_kafka, partitions, schema_registry)
            )

        yield run
