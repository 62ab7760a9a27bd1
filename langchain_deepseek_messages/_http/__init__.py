"""The only code that uses the network.

A flow's `session` borrows a connection from the model's `pool`, or uses the caller's own client.
`responses` opens and reads a response under size limits and a deadline, `sse` cuts its bytes into
events, and `failures` turns whatever goes wrong into one of our errors.
"""
