"""Avro in and out, with or without a schema registry."""
