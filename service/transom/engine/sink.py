"""A window's results as records for the output and updates topics."""

from itertools import repeat
from typing import Final

import polars as pl

from transom.columns import ERROR
from transom.context import RuntimeContext
from transom.engine.dead_letters import DeadLetterQueue, headers_size
from transom.engine.pending import PendingCommit
from transom.formats import make_encoder, make_key_encoder
from transom.kafka.interface import Write
from transom.metadata import halts
from transom.metadata.topics import RecordLimits
from transom.plan import present
from transom.records import Encoded, Headers
from transom.windows.interface import Fired, Timing

GENERATION_HEADER: Final = "transom.generation"


class Sink:
    def __init__(
        self, context: RuntimeContext, limits: RecordLimits, generation: int, dead_letters: DeadLetterQueue
    ) -> None:
        self._plan = plan = context.plan
        self._limits = limits
        self._dead_letters = dead_letters
        self._headers: Headers = [(GENERATION_HEADER, str(generation).encode())]
        output, registry = plan.settings.output, context.config.schema_registry
        self._encoders = {
            topic: make_encoder(output, plan.result_schema, topic, registry)
            for topic in (plan.topics.output, plan.topics.updates)
            if topic is not None and output is not None
        }
        self._key_encoders = {
            topic: make_key_encoder(output, plan.result_schema, topic, registry)
            for topic in self._encoders
            if output is not None and output.key is not None
        }

    def write(self, pending: PendingCommit, fired: Fired) -> None:
        early = fired.timing is Timing.EARLY
        topic = self._plan.topics.updates if early else self._plan.topics.output
        if fired.rows is None or fired.rows.is_empty() or topic is None:
            return
        write, failed, corrections = self._encode(topic, fired.rows, fired.timing)
        pending.writes.append(write)
        if early:
            return  # an update that cannot be written is left out: the window's result reports that, once
        pending.counters.results += len(write.records.values)
        pending.counters.corrections += corrections
        if failed.height and self._plan.settings.dead_letters.stop_on_error:
            raise halts.bad_result(failed[ERROR][0])
        self._dead_letters.add_results(pending, failed)

    def _encode(self, topic: str, rows: pl.DataFrame, timing: Timing) -> tuple[Write, pl.DataFrame, int]:
        """Also gives the rows that failed, and how many of the others are corrections."""
        presented = present(self._plan, rows, timing)
        encoded = self._encoders[topic].encode(presented.rows)
        keys, values, failed = presented.keys, encoded["value"], presented.failed
        if topic in self._key_encoders:
            # Its columns are in the value too, so a key fails to encode only where the value does.
            keys = self._key_encoders[topic].encode(presented.rows)["value"]
        limit = self._limits.record_bytes[topic] - headers_size(self._headers)
        sizes = keys.bin.size() + values.bin.size()
        bad = encoded[ERROR].is_not_null() | (sizes > limit)
        if bad.any():
            too_big = f"bytes, and the topic {topic} takes {limit}; raise its max.message.bytes"
            errors = [
                error or f"the result has {size} {too_big}"
                for error, size in zip(encoded[ERROR].filter(bad), sizes.filter(bad), strict=True)
            ]
            failed = pl.concat([failed, presented.failures(bad.arg_true(), errors)])
            keys, values = keys.filter(~bad), values.filter(~bad)
        write = Write(topic, Encoded(keys, values), headers=repeat(self._headers))
        return write, failed, presented.corrections(~bad)
