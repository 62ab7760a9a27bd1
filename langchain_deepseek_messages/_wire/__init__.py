"""The Messages format: its JSON and its blocks. No I/O."""
