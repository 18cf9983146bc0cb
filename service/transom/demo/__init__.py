"""A broker and a generator for trying Transom on one machine."""
