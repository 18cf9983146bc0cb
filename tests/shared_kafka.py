"""The one broker of a test run, started when a test first asks for it."""

import os
import socket
import threading
from contextlib import ExitStack
from dataclasses import dataclass
from xmlrpc.server import SimpleXMLRPCServer

from transom.demo.broker import HOST, KAFKA_VERSION, QUICK_PROPERTIES, LocalKafka
from transom.problems import UserError

IMAGE = f"apache/kafka:{KAFKA_VERSION}"


@dataclass(frozen=True)
class Kafka:
    """Other tests use this broker at the same time: give topics, groups and prefixes unique names."""

    bootstrap: str


class SharedKafka:
    """Lives in pytest's first process, which outlasts every pytest-xdist worker."""

    def __init__(self):
        self._cleanup = ExitStack()
        self._answer = None
        self._url = None

    def find(self):
        """Gives (bootstrap, "") or ("", why there is no broker)."""
        if self._answer is None:
            try:
                self._answer = (os.environ.get("TRANSOM_TEST_BOOTSTRAP") or self._start(), "")
            except UserError as error:
                self._answer = ("", str(error))
        return self._answer

    def serve(self):
        """The URL at which workers call `find`. Calls are answered one at a time."""
        if self._url is None:
            server = self._cleanup.enter_context(SimpleXMLRPCServer((HOST, 0), logRequests=False))
            server.register_function(self.find)
            threading.Thread(target=server.serve_forever, daemon=True).start()
            self._cleanup.callback(server.shutdown)
            self._url = f"http://{HOST}:{server.server_address[1]}"
        return self._url

    def close(self):
        self._cleanup.close()

    def _start(self):
        if _docker_has_image():
            return self._start_container()
        return self._cleanup.enter_context(LocalKafka()).bootstrap

    def _start_container(self):
        from testcontainers.core.container import DockerContainer
        from testcontainers.core.wait_strategies import LogMessageWaitStrategy

        # A broker must know its outside address before it starts, so Docker cannot pick the port.
        with socket.create_server((HOST, 0)) as probe:
            port = probe.getsockname()[1]
        container = DockerContainer(IMAGE).with_bind_ports(9092, port)
        bootstrap = f"{container.get_docker_client().host()}:{port}"
        properties = {
            "process.roles": "broker,controller",
            "node.id": "0",
            "controller.quorum.voters": "0@localhost:9093",
            "controller.listener.names": "CONTROLLER",
            "inter.broker.listener.name": "INSIDE",
            "listeners": "OUTSIDE://:9092,CONTROLLER://:9093,INSIDE://:9094",
            "advertised.listeners": f"OUTSIDE://{bootstrap},INSIDE://localhost:9094",
            "listener.security.protocol.map": "OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT,INSIDE:PLAINTEXT",
            "auto.create.topics.enable": "false",
            "offsets.topic.replication.factor": "1",
            "transaction.state.log.replication.factor": "1",
            "transaction.state.log.min.isr": "1",
            **QUICK_PROPERTIES,
        }
        for name, value in properties.items():
            container.with_env("KAFKA_" + name.upper().replace(".", "_"), value)
        self._cleanup.enter_context(container.waiting_for(LogMessageWaitStrategy("Kafka Server started")))
        return bootstrap


def _docker_has_image():
    import docker

    try:
        client = docker.from_env()
        if not client.images.list(IMAGE):
            client.images.pull(IMAGE)
    except (docker.errors.DockerException, OSError):
        return False
    return True
