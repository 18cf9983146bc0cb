import random

import numpy as np
import polars as pl
import pytest

from tests.memory_shelf import MemoryShelf
from transom.columns import END_MARK, GROUP, TASK
from transom.state import group_blocks, group_format, group_lookup, group_table
from transom.state.group_table import DUE, GroupTable

TASKS = [0, 3]
COLUMNS = {"v": pl.Int64(), "notes": pl.List(pl.String())}


def opened(shelf, memory_bytes=2**26, prefix=b"t"):
    return GroupTable(shelf, prefix, TASKS, COLUMNS, memory_bytes)


def frame(rows):
    schema = {TASK: pl.Int32, GROUP: pl.Binary, DUE: pl.Int64, **COLUMNS}
    return pl.DataFrame(rows, schema=schema, orient="row")


def named(groups):
    return frame([(*group, None, None, None) for group in groups])


def numbered(numbers):
    return frame([(0, b"%d" % number, number, number, []) for number in numbers])


def by_group(rows):
    groups = {}
    for row in rows.iter_rows():
        groups.setdefault(row[:2], []).append(row)
    return groups


def check_due(table, model, marks, limit):
    due = {
        group
        for group, rows in model.items()
        if any(row[2] is not None and row[2] <= marks[group[0]] for row in rows)
    }
    taken = table.take_due(marks, limit)
    groups = by_group(taken)
    assert groups.keys() <= due
    assert groups == {group: model.pop(group) for group in groups}
    assert taken.height >= limit or groups.keys() == due
    assert taken.height < limit + 3


def check_saved(shelf, model, asked):
    for task in TASKS:
        stored = [(task, *row) for piece in group_lookup.scan(shelf, b"t", task) for row in piece.rows()]
        assert by_group(frame(stored)) == {group: model[group] for group in model if group[0] == task}
    for task, name in asked:
        found = group_lookup.lookup(shelf, b"t", task, name)
        assert (None if found is None else [(task, *row) for row in found.rows()]) == model.get((task, name))


@pytest.mark.parametrize("seed", range(12))
def test_a_table_behaves_as_a_dict_through_saves_and_reopening(seed, monkeypatch):
    chance = random.Random(seed)
    monkeypatch.setattr(group_table, "BLOCK_GROUPS", chance.choice([2, 8, 4096]))
    monkeypatch.setattr(group_table, "_BLOCKS_AT_ONCE", chance.choice([2, 64]))
    monkeypatch.setattr(group_blocks, "_SPARE_ADDRESSES", chance.choice([0, 1000]))
    if seed % 2:
        monkeypatch.setattr(group_format, "stable_hash", lengths_as_hashes)
    memory_bytes = chance.choice([0, 3000, 2**20])
    everyone = [(task, b"\0" * (n % 15) + b"%d" % n) for task in TASKS for n in range(30)] + [(0, b"")]
    shelf, model = MemoryShelf(), {}
    table = opened(shelf, memory_bytes)
    for step in range(70):
        some = chance.sample(everyone, chance.choice([1, 5, 30]))
        action = chance.choice(["replace", "replace", "fetch", "take", "due", "save", "reopen"])
        if action == "replace":
            rows = [
                (*group, chance.choice([None, *range(20)]), step * 10 + n, ["x"] * n)
                for group in some
                for n in range(chance.randrange(4))
            ]
            chance.shuffle(rows)
            table.replace(named(some), frame(rows))
            model = {group: model[group] for group in model if group not in some} | by_group(frame(rows))
        elif action == "fetch":
            assert by_group(table.fetch(named(some + some))) == {g: model[g] for g in some if g in model}
        elif action == "take":
            assert by_group(table.take(named(some))) == {g: model.pop(g) for g in some if g in model}
        elif action == "due":
            check_due(table, model, {task: chance.randrange(20) for task in TASKS}, chance.choice([1, 4, 99]))
        else:
            table.save()
            check_saved(shelf, model, some[:3])
            if action == "reopen":
                table = opened(shelf, memory_bytes)
    assert by_group(pl.concat([frame([]), *table.scan()])) == model
    table.take(named(everyone))
    table.save()
    assert shelf.items == {}


def lengths_as_hashes(names):
    return names.bin.size().to_numpy().astype(np.uint64) % np.uint64(3) << np.uint64(32)


@pytest.fixture(scope="module")
def large():
    shelf = MemoryShelf()
    table = opened(shelf)
    table.put(numbered(range(60_000)))
    table.save()
    return shelf


def test_new_groups_and_marks_before_every_due_time_read_nothing(large):
    shelf = large.copy()
    table = opened(shelf)
    shelf.bytes_read = 0
    assert table.take(numbered(range(60_000, 61_000))).is_empty()
    assert table.take_due({0: -1}, 100).is_empty()
    table.save()
    assert (shelf.bytes_read, shelf.puts) == (0, 0)


def test_a_commit_costs_what_it_touched(large):
    shelf = large.copy()
    table = opened(shelf)
    shelf.bytes_read = 0
    table.replace(numbered([30_000]), numbered([30_000]))
    assert table.take_due({0: 2}, 100)["v"].to_list() == [0, 1, 2]
    table.save()
    assert shelf.bytes_read < large.size / 8
    assert shelf.puts == 4  # the new block with its card, and the bits of the two that groups have left
    assert shelf.bytes_written < 3000


def test_many_small_commits_leave_few_records():
    shelf = MemoryShelf()
    table = opened(shelf)
    for first in range(0, 4000, 40):
        table.put(numbered(range(first, first + 40)))
        table.save()
    assert len(shelf.items) <= 12
    assert table.take_due({0: END_MARK}, 10_000).height == 4000


def test_a_block_that_most_groups_have_left_is_rewritten(large):
    shelf = large.copy()
    table = opened(shelf)
    table.take(numbered([number for number in range(60_000) if number % 20]))
    table.save()
    assert shelf.size < large.size / 10


def test_tables_with_different_prefixes_do_not_see_each_other():
    shelf = MemoryShelf()
    for prefix, number in [(b"a", 1), (b"b", 2)]:
        table = opened(shelf, prefix=prefix)
        table.put(numbered([number]))
        table.save()
    assert opened(shelf, prefix=b"b").fetch(numbered([1, 2]))["v"].to_list() == [2]
