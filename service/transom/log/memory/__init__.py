"""A log in memory, with Kafka's transactions, markers, groups and fencing."""

from transom.log.memory.clients import MemoryLog
from transom.log.memory.cluster import MemoryCluster

__all__ = ["MemoryCluster", "MemoryLog"]
