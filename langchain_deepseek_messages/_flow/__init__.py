"""Lets logic be written once, for sync and async callers.

A flow is a generator. Where it needs I/O it writes `result = yield from SomeStep(...)`, and
anything else that it yields is its output. Each `Step` has a blocking and an async form. The
`drivers` run a flow with one form or the other, and `jobs` runs one in the background.
"""
