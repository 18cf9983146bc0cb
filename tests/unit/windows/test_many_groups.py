"""A window of many groups, of which some or none have several partial rows."""

import pytest

from transom.testing import PipelineDriver

GROUPS = 6000


@pytest.mark.parametrize("repeats", [0, 1, 300, GROUPS])
def test_each_group_gives_one_row_of_all_its_records(repeats):
    driver = PipelineDriver(
        {
            "input": {"topics": ["in"], "time": {"field": "ts", "unit": "ms"}, "fields": {"v": "int"}},
            "window": {"type": "tumbling", "size": "1m"},
            "watermark": {"delay": 0},
            "aggregates": {"n": "count(*)", "total": "sum(v)", "least": "min(v)", "mean": "avg(v)"},
            "output": {"topic": "out"},
        }
    )
    for count, value in ((GROUPS, 7), (repeats, 1)):
        driver.send(*({"key": str(it), "value": {"ts": 1000, "v": value}} for it in range(count)))
    driver.finish()

    rows = sorted((int(it["key"]), it["n"], it["total"], it["least"], it["mean"]) for it in driver.results())
    assert rows == [(it, 2, 8, 1, 4.0) if it < repeats else (it, 1, 7, 7, 7.0) for it in range(GROUPS)]
