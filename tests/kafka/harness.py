"""Real workers, as processes, on a real broker; and plain clients that feed and read their topics."""

import json
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from itertools import chain

import httpx
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

T0 = 1_767_225_600_000  # 2026-01-01, a round time in the past
_HTTP = httpx.Client(trust_env=False, timeout=30, limits=httpx.Limits(max_keepalive_connections=0))
# A new broker names a group's coordinator before that has loaded its offsets.
_NO_COORDINATOR = (
    KafkaError.NOT_COORDINATOR,
    KafkaError.COORDINATOR_NOT_AVAILABLE,
    KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
)


def eventually(probe, what, seconds=90):
    """The first truthy value of `probe`. The limit is only there to end a test that hangs."""
    deadline = time.monotonic() + seconds
    while not (value := probe()):
        assert time.monotonic() < deadline, f"never saw {what() if callable(what) else what}"
        time.sleep(0.1)
    return value


def reserved_port():
    """Keeps a port from being handed out again. A server with SO_REUSEADDR can still bind it."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder


def free_port():
    with reserved_port() as holder:
        return holder.getsockname()[1]


def event(key, seconds, v=1, partition=0, **fields):
    return partition, key, {"ts": T0 + round(seconds * 1000), "v": v, **fields}


def as_bytes(value):
    if value is None or isinstance(value, bytes):
        return value
    return (value if isinstance(value, str) else json.dumps(value)).encode()


class WorkerProcess:
    def __init__(self, rig, name):
        self.directory = rig.directory / name
        self.directory.mkdir(exist_ok=True)
        self.state_dir = self.directory / "state"
        self.rig = rig
        self.process = None

    def start(self, launcher=("-m", "transom"), options=()):
        port = self.rig.ports.enter_context(reserved_port()).getsockname()[1]
        self.url = f"http://127.0.0.1:{port}"
        http = {**self.rig.config.get("http", {}), "port": port, "advertise": self.url}
        state = {**self.rig.config.get("state", {}), "dir": str(self.state_dir)}
        config = {**self.rig.config, "state": state, "http": http}
        (self.directory / "config.yaml").write_text(json.dumps(config))
        with (self.directory / "log").open("a") as log:
            command = [sys.executable, *launcher, "run", str(self.directory / "config.yaml"), *options]
            # Linux shares the cores among sessions, and each broker has one of its own.
            self.process = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)
        return self

    @property
    def log(self):
        return (self.directory / "log").read_text()

    def get(self, path, **params):
        token = self.rig.config.get("http", {}).get("token")
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return _HTTP.get(self.url + path, params=params, headers=headers)

    def status(self, pipeline="p"):
        """The pipeline's part of /status, or {} while the worker does not answer."""
        try:
            return next(it for it in self.get("/status").json()["pipelines"] if it["name"] == pipeline)
        except httpx.TransportError:
            return {}

    def wait_for(self, holds, what, pipeline="p"):
        def probe():
            assert self.process.poll() is None, f"the worker ended:\n{self.log}"
            status = self.status(pipeline)
            return status if status and holds(status) else None

        return eventually(probe, lambda: f"{what}: {self.status(pipeline)}\n{self.log}")

    def wait_running(self, pipeline="p"):
        return self.wait_for(lambda status: status["state"] == "running", "it run", pipeline)

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(60) == 0, self.log

    def kill(self):
        self.process.kill()
        self.process.wait()

    def lose_disk(self):
        shutil.rmtree(self.state_dir)


def wait_shared(workers, owner_count, pipeline="p"):
    """Until each of the workers sees every partition active, among that many owners."""

    def settled(status):
        partitions = status["partitions"]
        all_active = all(it["state"] == "active" for it in partitions)
        return all_active and len({it["owner"] for it in partitions}) == owner_count

    for worker in workers:
        worker.wait_for(settled, f"{owner_count} owners", pipeline)


class Rig:
    """One pipeline `p` with topics of its own: by default 10 s tumbling windows of `n` and `total`."""

    def __init__(self, bootstrap, directory, client=None):
        self.directory, self.ports = directory, ExitStack()
        self.prefix = f"t{uuid.uuid4().hex[:10]}"
        self.input, self.output = f"{self.prefix}-in", f"{self.prefix}-out"
        self.group = f"{self.prefix}.p"
        self.dead_letters, self.changelog = f"{self.group}.dead-letters", f"{self.group}.changelog"
        self.client = {"bootstrap.servers": bootstrap, "log_level": 0, **(client or {})}
        self.admin = AdminClient(self.client)
        self.pipeline = {
            "input": {"topics": [self.input], "time": {"field": "ts", "unit": "ms"}, "fields": {"v": "int"}},
            "window": {"type": "tumbling", "size": "10s"},
            "watermark": {"delay": 0, "idle_timeout": "never"},
            "aggregates": {"n": "count(*)", "total": "sum(v)"},
            "output": {"topic": self.output, "time_format": "epoch_ms"},
        }
        # Short time-outs, so that a killed worker's partitions move on soon.
        quick = {"session.timeout.ms": 4000, "transaction.timeout.ms": 5000}
        self.config = {
            "kafka": {"bootstrap_servers": bootstrap, "prefix": self.prefix, "client": quick},
            "pipelines": {"p": self.pipeline},
        }
        self.workers = []

    def create(self, partitions=1, topic=None, **config):
        topic = topic or self.input
        settings = {name.replace("_", "."): str(value) for name, value in config.items()}
        self.admin.create_topics([NewTopic(topic, partitions, config=settings)])[topic].result()
        eventually(lambda: self.partitions(topic) == partitions, f"the topic {topic}")

    def partitions(self, topic):
        found = self.admin.list_topics(topic, timeout=30).topics[topic]
        return sum(partition.leader >= 0 for partition in found.partitions.values())

    def producer(self):
        return Producer({**self.client, "enable.idempotence": True, **_ROOMY})

    def send(self, events, topic=None, producer=None, **options):
        """Each event is (partition, key, value); text and bytes go as they are, all else as JSON."""
        producer = producer or self.producer()
        producer.list_topics(topic or self.input, 30)  # else it waits half a second for its producer id
        for partition, key, value in events:
            producer.produce(topic or self.input, as_bytes(value), as_bytes(key), partition, **options)
        assert producer.flush(60) == 0

    @contextmanager
    def feeding(self, pieces, finish=True):
        """Send a piece every 50 ms while the block runs; with `finish`, then all that are left."""
        done = threading.Event()
        producer = Producer({**self.client, "enable.idempotence": True})

        def feed():
            while not done.wait(0.05) and (piece := next(pieces, None)):
                self.send(piece, producer=producer)

        with ThreadPoolExecutor(1) as thread:
            fed = thread.submit(feed)
            try:
                yield
            finally:
                done.set()
        fed.result()
        if finish:
            self.send(chain.from_iterable(pieces))

    def read(self, topic):
        """What a read_committed reader gets now: partition after partition, each in order."""
        left = set(range(self.partitions(topic)))
        if not left:
            return []
        settings = {"group.id": self.prefix, "enable.partition.eof": True, "fetch.wait.max.ms": 10}
        messages = []
        with closing(Consumer({**self.client, **settings, "isolation.level": "read_committed"})) as consumer:
            consumer.list_topics(topic, 30)  # else it waits half a second for the leaders
            consumer.assign([TopicPartition(topic, index, OFFSET_BEGINNING) for index in left])
            deadline = time.monotonic() + 60
            while left:
                assert time.monotonic() < deadline, f"cannot read {topic}"
                for message in consumer.consume(50_000, 0.05):
                    if message.error() is None:
                        messages.append(message)
                    elif message.error().code() == KafkaError._PARTITION_EOF:
                        left.discard(message.partition())
        return sorted(messages, key=lambda message: (message.partition(), message.offset()))

    def rows(self, at_least=0, topic=None):
        def probe():
            messages = self.read(topic or self.output)
            return len(messages) >= at_least and [[json.loads(message.value()) for message in messages]]

        return self.wait(probe, f"{at_least} rows")[0]

    def wait(self, probe, what):
        """As `eventually`, with the workers' logs on failure, and at once when one hits a fault."""

        def logs():
            return "\n".join([what, *(it.log for it in self.workers if it.process)])

        def checked():
            assert "Traceback" not in logs(), logs()
            return probe()

        return eventually(checked, logs)

    def committed(self, topic=None):
        """How many offsets of the topic the group has committed, over all partitions."""
        topic = topic or self.input
        tps = [TopicPartition(topic, index) for index in range(self.partitions(topic))]
        settings = {"group.id": self.group, "isolation.level": "read_uncommitted"}

        def answer():
            try:
                with closing(Consumer({**self.client, **settings})) as consumer:
                    return consumer.committed(tps, timeout=30)
            except KafkaException as error:
                if error.args[0].code() not in _NO_COORDINATOR:
                    raise
                return None

        return sum(max(it.offset, 0) for it in eventually(answer, "the group's coordinator"))

    def wait_committed(self, offsets, topic=None):
        self.wait(lambda: self.committed(topic) >= offsets, f"{offsets} offsets committed")

    def worker(self):
        """A new worker, not started yet."""
        self.workers.append(WorkerProcess(self, f"worker-{len(self.workers)}"))
        return self.workers[-1]

    def command(self, name, *arguments):
        """Run a `transom` command on this config."""
        path = self.directory / "config.yaml"
        path.write_text(json.dumps(self.config))
        command = [sys.executable, "-m", "transom", name, str(path), *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)

    def close(self):
        for worker in self.workers:
            if worker.process is not None:
                worker.kill()
        self.ports.close()
        topics = [name for name in self.admin.list_topics(timeout=30).topics if name.startswith(self.prefix)]
        for deleted in self.admin.delete_topics(topics).values() if topics else ():
            deleted.exception()


_ROOMY = {"queue.buffering.max.messages": 0, "message.max.bytes": 20_000_000}
