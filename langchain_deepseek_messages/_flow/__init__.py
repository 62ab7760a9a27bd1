"""Flows, which hold logic once for sync and async callers, and the drivers that run them."""
