"""Transom: Kafka in, closed windows out, exactly once."""
