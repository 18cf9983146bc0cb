"""`python closing.py BOOTSTRAP TOPIC COUNT`: members close while their assignments wait for a poll."""

import sys
import time
import uuid

from transom.config.settings import KafkaSettings
from transom.kafka.confluent import ConfluentClient

if __name__ == "__main__":
    bootstrap, topic, count = sys.argv[1:]
    client = ConfluentClient(KafkaSettings(bootstrap_servers=bootstrap))
    members = [client.subscribe(uuid.uuid4().hex, [topic]) for _ in range(int(count))]
    time.sleep(2)
    for member in members:
        member.close()
