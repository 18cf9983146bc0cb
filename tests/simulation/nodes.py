"""One simulated worker: the real pipeline, with a disk and a network that can fail under it."""

from dataclasses import replace

from tests.simulation import checks
from transom.context import RuntimeContext
from transom.errors import UnavailableError
from transom.kafka.interface import AbortedError, ProducerLostError
from transom.kafka.memory import MemoryClient
from transom.runtime.embedded import AT_ONCE
from transom.runtime.runner import PipelineRunner
from transom.state.backend import BackendError, MemoryBackend
from transom.state.layout import VALUE, CommittedStateStore, task_prefix
from transom.state.transaction import ReadOnlyNamespace
from transom.tasks.task import WINDOWS
from transom.windows.wheel.layout import HEAD, read_head

COMMIT_STEPS = ("begin", "send", "send_offsets", "commit", "commit_reply", "store_write")


class Crash(BaseException):
    """The process is gone: nothing of it runs any more."""


class Disk(MemoryBackend):
    def __init__(self, node):
        super().__init__()
        self.node = node

    def write(self, changes, cleared=()):
        self.node.before("store_write" if self.node.committing else "restore_write")
        if cleared and self.node.loop:
            checks.check_discarding(self.node, changes)
        super().write(changes, cleared)
        self.node.compacting = self.node.committing and self._leaves_a_compaction(changes)
        self.node.committing = False

    def _leaves_a_compaction(self, changes):
        """Whether these changes leave some task's wheel with a compaction that is not done."""
        world = self.node.world
        if self.node.plan.settings.window.type != "wheel":
            return False
        tasks = [tp.partition for tp in world.cluster.tps(self.node.plan.topics.changelog)]
        written = [task for task in tasks if task_prefix(task) + VALUE + WINDOWS + HEAD in changes]
        store = ReadOnlyNamespace(CommittedStateStore(self), WINDOWS)
        return any(read_head(store, task).compaction for task in written)


class Node:
    def __init__(self, world, number, plan):
        self.world, self.chance, self.plan = world, world.chance, plan
        self.group = world.cluster.groups[plan.group_id]
        self.identity = f"node-{number}"
        self.disk = Disk(self)
        self.backups = []
        self.pipeline = self.leaving = None
        self.stepping = self.committing = self.committed = False
        self.compacting = False  # its last commit was a step of a compaction, and not the last step
        self.cut_off = 0  # how many more of its calls will not reach Kafka

    @property
    def loop(self):
        return self.pipeline.loop if self.pipeline else None

    def start(self):
        world, chance = self.world, self.chance
        tuning = replace(
            AT_ONCE,
            poll_records=chance.choice([1, 3, 7, 100]),
            idle_wait_s=(idle_wait_s := chance.choice([0, 0.25])),
            idle_probe_ms=5000 if idle_wait_s else 0,
            commit_after_ms=chance.choice([0, 0, 300]),
            commit_quiet_ms=chance.choice([0, 1000]),
            restore_records=chance.choice([1, 3, 100]),
            peers_ms=chance.choice([0, 500]),
            ahead_rows=chance.choice([4, 1000]),
            limits=world.limits,
        )
        if chance.random() < 0.2:  # so small that many transactions are split
            tuning = replace(
                tuning,
                first_transaction_bytes=1000,
                least_transaction_bytes=1000,
                most_transaction_bytes=2500,
                trusted_transaction_bytes=chance.choice([0, 4000]),
            )
        client = MemoryClient(world.cluster, before=self.before)
        context = RuntimeContext(
            world.config, self.plan, client, self.disk, self.identity, self.identity, world.clock, tuning
        )
        self.pipeline = PipelineRunner(context)
        self.committing = False
        self.cut_off = self.disk_failures = 0

    def step(self, stop=False):
        self.stepping = True
        self.leaving = self.loop  # a pipeline lets go of its session before the last commit
        try:
            busy = self.pipeline.stop() if stop else self.pipeline.step()
            assert not self.pipeline.halted, self.pipeline.report.why
        except Crash:
            self.pipeline = None
            return True
        finally:
            self.stepping = False
        if stop:
            self.pipeline = None
        elif self.loop:
            checks.check_fencing(self)
            checks.check_emit_watermarks(self)
        return busy

    def before(self, call):
        """Called before each of its calls to Kafka or the disk takes effect."""
        world = self.world
        if call == "commit":
            checks.check_transaction(self)
        if call == "commit_reply":
            self.committing = self.committed = True
        elif call in ("poll", "begin"):
            self.committing = False
        if not world.stormy:
            return
        if self.cut_off and not call.endswith("_write"):
            self.cut_off -= 1
            raise (ProducerLostError if call == "commit_reply" else UnavailableError)("the network is down")
        closing = self.loop is not None and self.loop.committer.unfinished
        compacting = closing and self.compacting
        # Few calls fall in these stretches, so each is likelier to fail.
        weight = 2 if closing or call == "read" else 1
        if self.chance.random() < (0.15 if compacting else world.fault_rate * weight):
            self._fail(call, closing, compacting)

    def _fail(self, call, closing, compacting):
        world, fault = self.world, self.chance.choice(["crash", "zombie", "error"])
        if fault == "crash" and call in (*COMMIT_STEPS, "read", "restore_write"):
            world.fired[f"crash at {call}" if call in COMMIT_STEPS else "crash during a restore"] += 1
            if closing:
                world.fired["crash during a long close"] += 1
            if compacting:
                world.fired["crash during a long compaction"] += 1
            raise Crash
        if fault == "zombie" and call in (*COMMIT_STEPS, "read", "committed", "offsets") and self.loop:
            world.freeze(self)
        elif fault == "error" and call in ("send", "send_offsets", "commit"):
            if call == "commit" and self.chance.random() < 0.5:
                world.fired["unknown outcome, not committed"] += 1
                raise ProducerLostError("the commit timed out")
            world.fired["abort"] += 1
            if compacting:
                world.fired["abort during a long compaction"] += 1
            raise AbortedError("the broker refused")
        elif fault == "error" and call == "commit_reply":
            world.fired["unknown outcome, committed"] += 1
            raise ProducerLostError("the reply was lost")
        elif fault == "error" and call == "store_write" and self.disk_failures < 2:
            world.fired["disk error"] += 1
            self.disk_failures += 1
            raise BackendError("input/output error")
