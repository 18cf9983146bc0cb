"""Testing pipelines: on an in-memory log, or on Kafka in a container."""
