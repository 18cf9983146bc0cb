import docker
from confluent_kafka import Producer

from transom.testing.container import IMAGE


def test_the_suites_own_broker_comes_from_a_container_on_loopback(kafka):
    [container] = docker.from_env().containers.list(filters={"ancestor": IMAGE})
    [binding] = container.ports["9092/tcp"]
    assert kafka.bootstrap == f"127.0.0.1:{binding['HostPort']}"
    assert binding["HostIp"] == "127.0.0.1"
    Producer({"bootstrap.servers": kafka.bootstrap, "transactional.id": "check"}).init_transactions(60)
