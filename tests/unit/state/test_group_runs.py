import numpy as np
import polars as pl
import pytest

from transom.columns import GROUP, TASK
from transom.state import group_runs as module
from transom.state.group_runs import group_runs, running_max, sort_order


@pytest.mark.parametrize("collide", [False, True])
def test_each_group_is_one_run_in_its_own_order_even_when_hashes_collide(collide, monkeypatch):
    if collide:
        monkeypatch.setattr(pl.Series, "hash", lambda names: pl.Series(np.zeros(len(names), np.uint64)))
        monkeypatch.setattr(module, "_ODD", np.uint64(0))
    frame = pl.DataFrame(
        {TASK: [0, 0, 1, 0, 0, 0, 0], GROUP: [b"a", b"", b"a", None, b"a", b"", None]},
        schema={TASK: pl.Int32, GROUP: pl.Binary},
    )
    runs = group_runs(frame)
    found = [
        runs.order[head : head + count].tolist() for head, count in zip(runs.heads, runs.counts, strict=True)
    ]
    assert sorted(found) == [[0, 4], [1, 5], [2], [3, 6]]


@pytest.mark.parametrize("large", [9, 2**62])
def test_a_running_maximum_starts_anew_with_each_run(large):
    values = np.array([2, large, 3, -large, 1, 0, 5])
    assert running_max(values, np.array([3, 3, 1])).tolist() == [2, large, large, -large, 1, 1, 5]


@pytest.mark.parametrize("large", [9, 2**62])
def test_sorting_keeps_the_order_of_ties_however_wide_the_values(large):
    tasks, times = np.array([1, 0, 0, 1, 0], dtype=np.int32), np.array([5, large, -large, 5, 0])
    assert sort_order(tasks, times).tolist() == [2, 4, 1, 0, 3]
