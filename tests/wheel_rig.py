"""A wheel on the real worker and a log in memory, and brute force to compare its answers with."""

import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from transom.log.port import Place
from transom.plan import deployment_from
from transom.records import Encoded
from transom.runtime.offline import AT_ONCE, Offline
from transom.runtime.queries import answer_query

SECOND, MINUTE, HOUR, DAY, WEEK = 1000, 60_000, 3_600_000, 86_400_000, 604_800_000
YEAR = 52 * WEEK
MONDAY = 4 * DAY
T0 = MONDAY + 40 * YEAR  # a slot of every level starts here
NOW = T0 + 500 * YEAR


def wheel_settings(**changes):
    return {
        "input": {
            "topics": ["in"],
            "time": {"field": "ts", "unit": "ms"},
            "fields": {"v": "int", "city": "string"},
        },
        "window": {"type": "wheel"},
        "watermark": {"delay": 0},
        "aggregates": {"n": "count(*)", "total": "sum(v)", "top": "max(v)"},
        **changes,
    }


def instant_ms(text):
    return (datetime.fromisoformat(text) - datetime(1970, 1, 1, tzinfo=UTC)) // timedelta(milliseconds=1)


def span(answer):
    return instant_ms(answer["from"]), instant_ms(answer["to"])


def totals(values):
    return {"n": len(values), "total": sum(values) if values else None, "top": max(values, default=None)}


class Wheel:
    def __init__(self, partitions=1, *, config=None, store=None, **changes):
        deployment = deployment_from({"pipelines": {"p": wheel_settings(**changes)}, **(config or {})})
        self.plan = deployment.pick(None)
        pace = replace(AT_ONCE, idles=False)
        self.worker = Offline(
            deployment.config, self.plan, {"in": partitions}, lambda: NOW, store=store, pace=pace
        )

    def send(self, *records, partition=0):
        """Each is (key, time in ms, v), and then perhaps a city."""
        values = [
            json.dumps(dict(zip(("ts", "v", "city"), rest, strict=False))).encode() for _, *rest in records
        ]
        keys = [key if isinstance(key, bytes) else key.encode() for key, *_ in records]
        self.worker.feed(Place("in", partition), Encoded(keys, values))
        self.worker.catch_up()

    def raise_to(self, *mark):
        self.worker.raise_watermarks(*mark)
        self.worker.catch_up()

    def reply(self, parameters):
        status, body = answer_query(self.worker.pipeline, {name: str(it) for name, it in parameters.items()})
        return status, json.loads(body, parse_float=Decimal)

    def ask(self, parameters=None, **more):
        status, answer = self.reply({**(parameters or {}), **more})
        assert status == 200, answer
        return answer

    def rows(self):
        return [json.loads(entry.value) for entry in self.worker.drain(self.plan.topics.output)]
