"""The `transom` command: one file per subcommand."""
