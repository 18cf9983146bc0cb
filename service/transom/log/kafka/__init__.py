"""The log on Apache Kafka, through confluent-kafka."""

from transom.log.kafka.cluster import KafkaLog

__all__ = ["KafkaLog"]
