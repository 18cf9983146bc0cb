"""What any release stored opens whole in this one, and what a newer one stored is left alone."""

import json
from contextlib import closing

import pytest

from tests.formats import stored
from tests.model import naive
from transom.log.memory import MemoryCluster
from transom.log.port import Committed, Place, Write
from transom.records import Encoded
from transom.runtime.stored import FORMAT
from transom.state.layout import HEADER, checkpoint_key
from transom.state.store import MemoryStore

FIXTURES = {version: stored.read(version) for version in range(1, FORMAT + 1)}
CASES = [(version, name) for version, fixture in FIXTURES.items() for name in fixture]


def send_rest(fixture, cluster):
    for topic, partition, rest in fixture["rest"]:
        stored.feed(cluster, Place(topic, partition), [naive.Record(*record) for record in rest])


def undisturbed_rows(fixture, cluster):
    """From the whole input, with no stored state. The model tests hold this run to the naive model."""
    fresh = MemoryCluster(cluster.clock)
    for topic in fixture["pipeline"]["input"]["topics"]:
        fresh.create(topic, 2, {})
        for place in cluster.places(topic):
            entries, _ = cluster.entries(place)
            records = Encoded([it.key for it in entries], [it.value for it in entries])
            fresh.write(Write(topic, records, place.partition))
    stored.catch_up(stored.start(fixture["pipeline"], fresh, MemoryStore()))
    return stored.output(fresh)


@pytest.mark.parametrize("disk", ["kept", "lost"])
@pytest.mark.parametrize(("version", "name"), CASES)
def test_a_pipeline_resumes_from_every_released_format(version, name, disk, tmp_path):
    fixture = FIXTURES[version][name]
    cluster = stored.load_cluster(fixture)
    written = len(stored.output(cluster))
    if disk == "kept":
        for place in cluster.places("transom.p.changelog"):
            cluster.partition(place).runs.clear()  # so that only the local store can give the state
    send_rest(fixture, cluster)
    with closing(stored.load_store(fixture["store"] if disk == "kept" else {}, tmp_path / "store")) as store:
        worker = stored.start(fixture["pipeline"], cluster, store)
        stored.catch_up(worker)

    assert worker.report.state == "running", worker.report.why
    assert worker.report.totals.results > 0
    assert len(stored.output(cluster)) == written + worker.report.totals.results
    assert naive.differences(undisturbed_rows(fixture, cluster), stored.output(cluster)) == ([], [])


def contents(cluster, store):
    """All but the leases in the offsets' metadata, which are renewed before the exchange is first read,
    and how far the checkpoints reach, which a restore moves over markers."""
    dumped, keys = stored.dump_cluster(cluster), list(store.keys(b"", b"\xff"))
    offsets = [(*at, json.loads(metadata)["format"]) for *at, metadata in dumped["offsets"]]
    values = [
        json.loads(it)["format"] if key[:1] == b"p" else it
        for key, it in zip(keys, store.get(keys), strict=True)
    ]
    return dumped["topics"], offsets, keys, values


def newer(document):
    return json.dumps({**json.loads(document), "format": FORMAT + 1, "unheard_of": [1]})


def append(cluster, topic, key, value):
    cluster.write(Write(f"transom.p.{topic}", Encoded([key], [value]), 0))


def newer_manifest(cluster, store):
    (entry,), _ = cluster.entries(Place("transom.p.manifest", 0))
    append(cluster, "manifest", b"newer", newer(entry.value).encode())


def newer_header(cluster, store):
    entries, _ = cluster.entries(Place("transom.p.changelog", 0))
    append(cluster, "changelog", HEADER, newer(entries[-1].value).encode())


def newer_notice(cluster, store):
    offsets, place = cluster.groups["transom.p"].offsets, Place("in", 0)
    offsets[place] = Committed(offsets[place].offset, newer(offsets[place].metadata))


def newer_exchange_record(cluster, store):
    append(cluster, "exchange", None, bytes([FORMAT + 1]) + b"r")


def newer_checkpoint(cluster, store):
    store.write({checkpoint_key(0): newer(store.get([checkpoint_key(0)])[0]).encode()})


@pytest.mark.parametrize(
    "spoil", [newer_manifest, newer_header, newer_notice, newer_exchange_record, newer_checkpoint]
)
def test_a_newer_format_halts_the_pipeline_with_nothing_written(spoil, tmp_path):
    fixture = FIXTURES[FORMAT]["tumbling, regrouped"]
    cluster = stored.load_cluster(fixture)
    send_rest(fixture, cluster)
    with closing(stored.load_store(fixture["store"], tmp_path / "store")) as store:
        spoil(cluster, store)
        before = contents(cluster, store)
        worker = stored.start(fixture["pipeline"], cluster, store)
        stored.catch_up(worker)

        assert worker.report.state == "halted"
        assert f"format version {FORMAT + 1}" in worker.report.why
        assert contents(cluster, store) == before
