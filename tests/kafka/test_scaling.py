"""Workers come and go, and the rows stay those of one undisturbed worker."""

import copy
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.kafka.harness import T0, event, wait_shared
from tests.kafka.streams import as_tuples, closers, stream, tumbling_rows

pytestmark = pytest.mark.long


def add_regrouped(rig):
    """A second pipeline `r` on the same input, which counts by the value of `v`."""
    regrouped = rig.config["pipelines"]["r"] = copy.deepcopy(rig.pipeline)
    regrouped["group_by"] = ["v"]
    regrouped["output"]["topic"] = f"{rig.output}-r"
    return regrouped["output"]["topic"]


def assert_regrouped(rig, topic, events):
    expected = Counter((value["v"], T0 + (value["ts"] - T0) // 10_000 * 10_000) for _, _, value in events)
    rows = rig.rows(len(expected), topic)
    assert sorted(((it["v"], it["window_start"]), it["n"]) for it in rows) == sorted(expected.items())


def test_a_member_that_closes_in_a_rebalance_does_not_hang(rig):
    """It takes a race, so there are many. A hang would hold the GIL, so they have a process of their own."""
    rig.create(2)
    arguments = [Path(__file__).with_name("closing.py"), rig.client["bootstrap.servers"], rig.input, "100"]
    for _ in range(2):
        done = subprocess.run(
            [sys.executable, *arguments], env=os.environ | {"TRANSOM_NATIVE": "off"}, timeout=100, check=False
        )
        assert done.returncode == 0


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_going_from_one_to_three_to_two_workers_changes_no_row(rig, protocol):
    rig.create(4)
    if protocol == "consumer":
        rig.config["kafka"]["client"] = {"group.protocol": protocol}
    rig.pipeline["watermark"]["delay"] = "5s"
    regrouped_output = add_regrouped(rig)
    events = stream(60_000, 4)
    pieces = (events[at : at + 100] for at in range(0, len(events), 100))

    with rig.feeding(pieces):
        first = rig.worker().start()
        rig.wait_committed(1)
        second, third = rig.worker().start(), rig.worker().start()
        wait_shared([first, second, third], 3)
        first.stop()
        wait_shared([second, third], 2)
    rig.send(closers(4))

    assert as_tuples(rig.rows(len(tumbling_rows(events)))) == tumbling_rows(events)
    assert_regrouped(rig, regrouped_output, events)
    assert rig.read(rig.dead_letters) == []


def test_workers_beyond_the_partitions_stand_by_ready_and_answer_queries(rig):
    rig.create(1)
    rig.pipeline["watermark"]["delay"] = "5s"
    regrouped_output = add_regrouped(rig)
    wheel = {name: value for name, value in rig.pipeline.items() if name != "output"}
    rig.config["pipelines"]["w"] = {**wheel, "window": {"type": "wheel"}}
    events = stream(6000, 1)
    workers = [rig.worker().start() for _ in range(3)]
    rig.send(events[:3000])
    rig.wait_committed(3000)
    wait_shared(workers, 1)
    rig.wait(lambda: all(worker.get("/readyz").status_code == 200 for worker in workers), "all ready")

    (owner,) = (worker for worker in workers if worker.status()["partitions"][0]["local"])
    owner.stop()
    workers.remove(owner)
    rig.send(events[3000:] + closers(1))
    rig.wait_committed(6001)
    assert as_tuples(rig.rows(len(tumbling_rows(events)))) == tumbling_rows(events)
    assert_regrouped(rig, regrouped_output, events)

    def counts():
        return [worker.get("/pipelines/w/wheel").json().get("values", {}).get("n") for worker in workers]

    rig.wait(
        lambda: counts() == [6000, 6000], "the wheel's total from its owner and from a worker without tasks"
    )


def test_a_static_member_that_is_fenced_joins_again(rig):
    rig.create(1)
    rig.config["kafka"]["client"]["group.instance.id"] = "the-same"
    first = rig.worker().start()
    first.wait_running()
    second = rig.worker().start()
    rig.wait(lambda: "joining the group again" in first.log, "the first be fenced")
    second.kill()
    rig.send([event("a", 1, 5), event("a", 10)])
    assert as_tuples(rig.rows(1)) == [("a", T0, 1, 5)]
