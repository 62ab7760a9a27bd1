"""The `check` command, which finds out what an endpoint supports."""
