import random

import polars as pl
import pytest

from tests.memory_shelf import MemoryShelf
from transom.columns import END_MARK, GROUP, NO_MARK, OFFSET, SOURCE, TASK, TIME
from transom.windows import row_queue
from transom.windows.contract import Marks
from transom.windows.waiting import open_waiting

TASKS = [0, 1]
SCHEMA = {TASK: pl.Int32(), TIME: pl.Int64(), SOURCE: pl.Int32(), OFFSET: pl.Int64(), GROUP: pl.Binary()}


def opened(shelf, memory_bytes=2**26):
    return open_waiting(shelf, b"w", TASKS, SCHEMA, memory_bytes)


def frame(rows):
    return pl.DataFrame(rows, schema=SCHEMA, orient="row")


def at(times):
    return frame([(0, time, 0, time, b"a") for time in times])


def marks(first, second=NO_MARK):
    return Marks({0: first, 1: second}, {0: END_MARK, 1: END_MARK})


def test_rows_released_before_the_commit_never_touch_the_shelf():
    shelf = MemoryShelf()
    waiting = opened(shelf)
    waiting.add(at([3, 1, 2]))
    assert waiting.release(marks(3), 100).rows[TIME].to_list() == [1, 2]
    assert waiting.release(marks(4), 100).rows[TIME].to_list() == [3]
    waiting.save()
    assert shelf.puts == 0


def test_releasing_reads_only_what_is_due_and_rewrites_no_rows():
    shelf = MemoryShelf()
    waiting = opened(shelf)
    waiting.add(at(range(100_000)))
    waiting.save()
    shelf = shelf.copy()
    waiting = opened(shelf)
    assert waiting.release(marks(5), 100).rows[TIME].to_list() == [0, 1, 2, 3, 4]
    waiting.save()
    assert shelf.bytes_read < shelf.size / 5
    assert (shelf.puts, shelf.bytes_written) == (1, 48)


def test_small_blocks_are_merged():
    shelf = MemoryShelf()
    waiting = opened(shelf)
    for first in range(0, 3000, 30):
        waiting.add(at(range(first, first + 30)))
        waiting.save()
    assert len(shelf.items) <= 12


@pytest.mark.parametrize("seed", range(10))
def test_rows_come_once_and_in_order_however_small_the_pieces(seed, monkeypatch):
    chance = random.Random(seed)
    monkeypatch.setattr(row_queue, "BLOCK_ROWS", chance.choice([2, 9, 1000]))
    memory_bytes = chance.choice([0, 4000, 2**20])
    shelf, model, watermarks = MemoryShelf(), [], [0, 0]
    waiting = opened(shelf, memory_bytes)

    def release(limit):
        released = waiting.release(marks(*watermarks), limit)
        assert released.rows.height <= limit
        for task in TASKS:
            got = [row for row in released.rows.rows() if row[0] == task]
            assert got == sorted(row for row in model if row[0] == task)[: len(got)]
            assert all(row[1] < watermarks[task] for row in got)
            model[:] = [row for row in model if row not in got]
            assert all(row[1] >= released.reached[task] for row in model if row[0] == task)
        assert released.more == any(row[1] < watermarks[row[0]] for row in model)
        assert released.more or released.reached == dict(enumerate(watermarks))
        assert released.rows.height or not released.more
        return released.more

    for step in range(40):
        for n in range(chance.choice([0, 3, 20])):
            task = chance.choice(TASKS)
            time = watermarks[task] + chance.randrange(chance.choice([1, 30]))
            model.append((task, time, chance.randrange(2), step * 100 + n, b"g"))
        waiting.add(frame([row for row in model if row[3] >= step * 100]))
        if chance.random() < 0.5:
            watermarks[chance.choice(TASKS)] += chance.randrange(12)
            release(chance.choice([1, 7, 500]))
        if chance.random() < 0.7:
            waiting.save()
            waiting = opened(shelf, memory_bytes) if chance.random() < 0.3 else waiting
    watermarks = [END_MARK, END_MARK]
    while release(25):
        waiting.save()
    waiting.save()
    assert (model, shelf.items) == ([], {})
