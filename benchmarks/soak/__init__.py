"""Many calls at once against a loopback server that fails in every way that it can."""
