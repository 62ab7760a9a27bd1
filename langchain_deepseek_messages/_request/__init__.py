"""Turns LangChain messages and tools into a request body, with no I/O.

`history` walks the messages once, and writes the alternating turns that the service wants. On the
way it repairs what the service would refuse. A repair depends only on the messages near it, so
later requests repeat the same bytes and hit the prompt cache. `body` then adds the tools and the
settings. Images and documents stay as `Attachment` objects until `_uploads` resolves them.
"""
