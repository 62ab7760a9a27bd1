"""Runs the package against real Messages servers, on loopback. See docs/hosts.md."""
