"""The worker: tasks, watermarks, the commit, restore and the exchange."""
