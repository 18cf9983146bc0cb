"""Reads every value and does nothing with it."""

import gc
import json
import sys

from confluent_kafka import Consumer

job = json.loads(sys.argv[1])
consumer = Consumer(
    {
        "bootstrap.servers": job["bootstrap"],
        "group.id": job["group"],
        "auto.offset.reset": "earliest",
        "enable.auto.commit": False,
        "fetch.queue.backoff.ms": 10,
    }
)
consumer.subscribe([job["input"]])
gc.disable()
while True:
    if [record.value() for record in consumer.consume(20_000, 0.1)]:
        consumer.commit(asynchronous=True)
