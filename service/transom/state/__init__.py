"""What tasks keep: blocks on a shelf, held in RocksDB and mirrored to a changelog."""
