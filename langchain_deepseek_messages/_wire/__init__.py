"""The Messages format: its JSON and its content blocks, with no I/O.

Requests and replies share these types, so that a block goes back to the service as it came.
"""
