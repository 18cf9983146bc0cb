"""Every departure from New York in 2013. The figures come from a record-by-record model, and from DuckDB."""

import gzip
import os
from pathlib import Path

import polars as pl
import pytest

from tests.unit.files.commanding import rows_of, transom

DATA = os.environ.get("TRANSOM_TEST_DATA")
pytestmark = pytest.mark.skipif(not DATA, reason="TRANSOM_TEST_DATA is not set")


@pytest.mark.parametrize("form", ["jsonl", "csv"])
def test_init_advise_and_replay_take_the_flights_as_they_are(form):
    flights = Path(DATA, "data", "flights.jsonl.gz")
    if form == "csv":
        pl.read_ndjson(gzip.decompress(flights.read_bytes())).write_csv(flights := Path("flights.csv"))
    starter = transom("init", flights).stdout
    assert "group_by: [carrier]" in starter
    # The known figures are for a delay of two hours; one form keeps the starter's grouping, one uses keys.
    config = starter.replace("delay: 6h", "delay: 2h")
    keyed = ("--key-field", "carrier") if form == "jsonl" else ()
    Path("config.yaml").write_text(config.replace("[carrier]", "[key]") if keyed else config)

    assert "2h 5,586 1.66% configured" in " ".join(transom("advise", "config.yaml", flights).stdout.split())
    result = transom("replay", "config.yaml", flights, *keyed)
    rows = rows_of(result.stdout)
    totals = [sum(row[name] or 0 for row in rows) for name in ("records", "sum_distance", "max_dep_delay")]
    assert (len(rows), totals) == (59_885, [331_190, 344_755_259, 1_940_793])
    assert "5,586 late" in result.stderr
