import uuid

from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic


def test_the_test_broker_hides_aborted_transactions(kafka):
    name = f"broker-{uuid.uuid4().hex}"
    client = {"bootstrap.servers": kafka.bootstrap}
    admin = AdminClient(client)
    admin.create_topics([NewTopic(name, 1)])[name].result()
    producer = Producer({**client, "transactional.id": name})
    producer.init_transactions()
    for value, end in [(b"aborted", producer.abort_transaction), (b"kept", producer.commit_transaction)]:
        producer.begin_transaction()
        producer.produce(name, value)
        producer.flush()
        end()

    consumer = Consumer({**client, "group.id": name, "isolation.level": "read_committed"})
    consumer.assign([TopicPartition(name, 0, 0)])
    first = consumer.poll(60)
    consumer.close()

    assert (first.value(), first.offset()) == (b"kept", 2)
