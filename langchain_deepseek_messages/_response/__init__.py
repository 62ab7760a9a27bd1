"""Turns a stream's events into LangChain chunks and messages, with no I/O.

`events` applies each event to a `ModelReply`, which collects `parts` and decides which tool calls
may run. If the caller streams, `chunks` listens to the reply, and writes each change as a chunk.
`message` joins a call's replies into one message, which equals the sum of those chunks.
"""
