"""What a sample of records says about a config: the work of `transom init` and `transom advise`."""
