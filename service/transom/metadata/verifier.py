"""Checks, while a pipeline runs, that its topics and its manifest are still those that it started with."""

from typing import Final

from transom.context import RuntimeContext, elapsed
from transom.errors import RejoinError, UnavailableError
from transom.kafka.interface import TopicDescription, TopicPartition
from transom.metadata.manifest import Manifest, read_manifest
from transom.metadata.topics import RecordLimits, read_limits, result_topics, verify_topics

_CONFIGS_MS: Final = 30_000
_IDLE_PROBES: Final = 3  # to each check of an idle pipeline


class MetadataVerifier:
    def __init__(self, context: RuntimeContext, manifest: Manifest, limits: RecordLimits) -> None:
        self._context = context
        self._client, self._plan = context.client, context.plan
        self._manifest, self._limits = manifest, limits
        self._results: dict[str, TopicDescription] = {}  # as they were first seen
        self._manifest_end: int | None = None
        self._verified_at_ms: int | None = None
        self._configs_read_at_ms: int | None = context.clock()

    def expire(self, *, configs: bool = False) -> None:
        """After a rebalance or a failed commit, either of which a change may be behind."""
        self._verified_at_ms = None
        if configs:
            self._configs_read_at_ms = None

    def before_restore(self) -> None:
        if self._verified_at_ms is None:
            self._verify_manifest()
            self.verify_topics(self._context.clock())

    def before_commit(self, now_ms: int, *, renewal: bool) -> None:
        """A `renewal` of the leases takes in no record and closes no window, so it can do no harm."""
        tuning = self._context.tuning
        period_ms = _IDLE_PROBES * tuning.idle_probe_ms if renewal else tuning.probe_ms
        if elapsed(self._verified_at_ms, now_ms, period_ms):
            self._verify_manifest()
            self.verify_topics(now_ms)

    def verify_topics(self, now_ms: int) -> None:
        results = result_topics(self._plan)
        found = verify_topics(self._client, self._plan, self._manifest, results)
        # Joining again makes a missing topic or waits for it, with a producer that knows nothing of the old.
        for topic in results:
            if topic not in found:
                remade = "It is made again, with default settings"
                fate = remade if self._context.config.kafka.create_topics else "Create it again"
                raise RejoinError(f"the topic {topic} was deleted, and what it held is lost. {fate}")
            if found[topic].is_recreation_of(self._results.setdefault(topic, found[topic])):
                raise RejoinError(f"the topic {topic} was deleted and made again, and what it held is lost")
        if elapsed(self._configs_read_at_ms, now_ms, _CONFIGS_MS):
            if read_limits(self._client, self._plan) != self._limits:
                raise RejoinError("a topic's max.message.bytes has changed")
            self._configs_read_at_ms = now_ms
        self._verified_at_ms = now_ms

    def _verify_manifest(self) -> None:
        """A worker with a newer config may have changed it, or a command while we were out of the group."""
        tp = TopicPartition(self._plan.topics.manifest, 0)
        try:
            end = self._client.offsets([tp], "end").result()[tp]
        except UnavailableError:
            if not self._client.describe_topics([tp.topic]):
                raise RejoinError("the manifest seems to be gone") from None
            raise
        if end != self._manifest_end and read_manifest(self._client, self._plan) != self._manifest:
            raise RejoinError("the manifest has changed")
        self._manifest_end = end
