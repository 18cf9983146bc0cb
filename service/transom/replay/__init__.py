"""A file through the real worker, on a log in memory: the work of `transom replay`."""
