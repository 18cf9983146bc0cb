"""Wheel queries: find who holds the tasks, gather their shares, and write the answer. For any thread."""

import json
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import cache
from typing import Final

import polars as pl

from transom.columns import ERROR
from transom.formats import JsonEncoder
from transom.formats.times import iso_text
from transom.plan import Plan
from transom.problems import UnavailableError, UsageError, UserError
from transom.runtime.exchange import route
from transom.runtime.peers import TASKS, ask_peers, encode_share
from transom.runtime.pipeline import Pipeline
from transom.runtime.questions import Question, read_question
from transom.runtime.views import View
from transom.state.store import StoreError
from transom.windows.wheel import WheelWindow
from transom.windows.wheel.answers import Answer, OvertakenError, answer
from transom.windows.wheel.reading import Share, Whose, read_share

Reply = tuple[int, bytes]  # an HTTP status and a body
_Work = Callable[[Pipeline, WheelWindow, Mapping[str, str]], bytes]

_TRIES: Final = 3


def answer_query(pipeline: Pipeline, parameters: Mapping[str, str]) -> Reply:
    """The answer as JSON, or `{"error": ...}`. The parameters are those of the URL."""
    return _reply(_answer, pipeline, parameters)


def answer_peer(pipeline: Pipeline, parameters: Mapping[str, str]) -> Reply:
    """This worker's share of a query that another was asked."""
    return _reply(_share, pipeline, parameters)


def _reply(work: _Work, pipeline: Pipeline, parameters: Mapping[str, str]) -> Reply:
    plan = pipeline.setup.plan
    if not isinstance(plan.window, WheelWindow):
        return _refusal(404, f"Pipeline {plan.name!r} has no wheel. Only `window.type: wheel` takes queries.")
    try:
        return 200, work(pipeline, plan.window, parameters)
    except UsageError as error:
        return _refusal(400, str(error))
    except UserError as error:
        return _refusal(422, str(error))
    except UnavailableError as error:
        return _refusal(503, f"Part of the answer is unavailable: {error}. Try again.")
    except StoreError:
        return _refusal(503, "This worker's local store cannot be read. Try again.")


def _refusal(status: int, message: str) -> Reply:
    return status, json.dumps({"error": message}).encode()


def _answer(pipeline: Pipeline, wheel: WheelWindow, parameters: Mapping[str, str]) -> bytes:
    question = read_question(pipeline.setup.plan.groups, parameters)
    tries = _TRIES
    while True:
        share = _gather(pipeline, wheel, question, parameters)
        try:
            found = answer(wheel.algebra, wheel.retention, share, question.period)
        except OvertakenError:
            if not (tries := tries - 1):
                raise
        else:
            return _document(wheel, found, is_series=question.period.step_ms is not None)


def _share(pipeline: Pipeline, wheel: WheelWindow, parameters: Mapping[str, str]) -> bytes:
    asked = dict(parameters)
    try:
        tasks = [int(task) for task in asked.pop(TASKS, "").split(",")]
    except ValueError:
        raise UsageError("This route is for workers. Leave `/share` out.") from None
    question, view = read_question(pipeline.setup.plan.groups, asked), _view(pipeline)
    if not view.marks.keys() >= set(tasks):
        raise UnavailableError("a partition is restoring, or has moved")
    marks = {task: view.marks[task] for task in tasks}
    return encode_share(pipeline.setup, read_share(wheel.algebra, view.shelf, marks, question.whose))


def _view(pipeline: Pipeline) -> View:
    view = pipeline.view()
    if view is None:
        raise UnavailableError(f"the pipeline is {pipeline.report.state} on this worker; /status says why")
    return view


def _gather(
    pipeline: Pipeline, wheel: WheelWindow, question: Question, parameters: Mapping[str, str]
) -> Share:
    view = _view(pipeline)
    marks, peers = {}, defaultdict(list)
    for task in _tasks(pipeline.setup.plan, view, question.whose):
        if task in view.marks:
            marks[task] = view.marks[task]
        elif (url := view.elsewhere[task]) is not None:
            peers[url].append(task)
        else:
            raise UnavailableError(
                f"partition {view.partitions[task]} is restoring, "
                "or its owner is away or has no http.advertise"
            )
    shares = ask_peers(pipeline.setup, peers, parameters)
    if marks:
        shares.append(read_share(wheel.algebra, view.shelf, marks, question.whose))
    return Share.joined(shares)


def _tasks(plan: Plan, view: View, whose: Whose) -> list[int]:
    """The tasks that may hold the groups. Where a producer has put a key is not ours to know."""
    if not plan.regrouped or not isinstance(whose, bytes):
        return list(view.partitions)
    (home,) = route(plan, pl.Series([whose], dtype=pl.Binary), len(view.partitions))
    return [task for task, partition in view.partitions.items() if partition == home]


class _Writer:
    """Writes one wheel's values as JSON."""

    def __init__(self, wheel: WheelWindow) -> None:
        self._algebra = wheel.algebra
        self._encoder = JsonEncoder(wheel.algebra.results)
        self._empty: str | None = None

    def empty(self) -> str:
        if self._empty is None:
            (self._empty,) = self.texts(self._algebra.finish(self._algebra.empty))
        return self._empty

    def texts(self, values: pl.DataFrame) -> list[str]:
        encoded = self._encoder.encode(values)
        for errors in (values[ERROR], encoded[ERROR]):
            if errors.null_count() < len(errors):
                raise UserError(f"The answer cannot be worked out: {errors.drop_nulls()[0]}")
        return [text.decode() for text in encoded["value"].to_list()]


_writer: Final = cache(_Writer)


def _document(wheel: WheelWindow, found: Answer, *, is_series: bool) -> bytes:
    """Put together as text, since a decimal must keep all its digits."""
    writer = _writer(wheel)
    texts = {} if found.values is None else dict(zip(found.filled, writer.texts(found.values), strict=True))
    times = [f'"{iso_text(time_ms)}"' for time_ms in found.cuts_ms] or ["null"]
    if is_series:
        points = [
            f'{{"from":{times[at]},"to":{times[at + 1]},"values":{texts.get(at) or writer.empty()}}}'
            for at in range(len(times) - 1)
            if times[at] != times[at + 1]
        ]
        content = f'"points":[{",".join(points)}]'
    else:
        content = f'"values":{texts.get(0) or writer.empty()}'
    return f'{{"from":{times[0]},"to":{times[-1]},"exact":{json.dumps(found.exact)},{content}}}'.encode()
