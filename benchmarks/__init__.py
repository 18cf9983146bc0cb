"""Transom beside its peers, on one real broker. README.md gives the method."""
