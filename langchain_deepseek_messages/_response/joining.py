"""Joins deltas that arrived together, before they are parsed."""

import re
from collections.abc import Iterator

# A delta as the service writes it: all up to its text, the text still escaped, and the end.
_TEXT_DELTA = re.compile(
    rb'(\{"type": ?"content_block_delta", ?"index": ?\d+, ?"delta": ?\{"type": ?"\w+", ?'
    rb'"(?:text|thinking|partial_json)": ?")((?:[^"\\]++|\\u[0-9a-fA-F]{4}|\\[^u])*+)"\}\}'
)


def join_deltas(events: list[bytes]) -> Iterator[bytes]:
    """Yield the events, with each run of deltas to one block as a single event."""
    head, texts = b"", list[bytes]()
    for data in events:
        delta = _TEXT_DELTA.fullmatch(data)
        if texts and not (delta and delta[1] == head):
            yield b'%s%s"}}' % (head, b"".join(texts))
            texts = []
        if delta:
            head = delta[1]
            texts.append(delta[2])
        else:
            yield data
    if texts:
        yield b'%s%s"}}' % (head, b"".join(texts))
