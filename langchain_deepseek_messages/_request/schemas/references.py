"""Follows a schema's references. Nothing is ever fetched."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import quote, unquote, urldefrag, urljoin

from ..._support.forking import cached_property
from ..._wire.json import Json

Path = tuple[str, ...]

TABLES = ("$defs", "definitions")

# References are inlined unless that passes both limits, so that cached prompts keep their bytes.
_MAX_INLINED_CHARACTERS = 100_000
_MAX_INLINED_GROWTH = 8
_BASE_URI = "file:///"  # only so that relative ids can be joined


def pointer(path: Path) -> str:
    steps = (step.replace("~", "~0").replace("/", "~1") for step in path)
    return "#" + "".join(f"/{quote(step, safe='$~')}" for step in steps)


def steps_of(fragment: str) -> Path:
    steps = unquote(fragment).split("/")[1:]
    return tuple(step.replace("~1", "/").replace("~0", "~") for step in steps)


def at(root: Any, path: Path) -> Any:
    """Return what is at a path, or None."""
    for step in path:
        if isinstance(root, list | tuple):
            root = root[int(step)] if step.isdecimal() and int(step) < len(root) else None
        else:
            root = root.get(step) if isinstance(root, dict) else None
    return root


def follow_pointer(root: Json, reference: object) -> Any:
    """Return what a plain `#/...` reference points to, or None."""
    is_pointer = isinstance(reference, str) and (reference == "#" or reference.startswith("#/"))
    return at(root, steps_of(str(reference))) if is_pointer else None


class References:
    """Resolves pointers, anchors and references by `$id` within one schema."""

    def __init__(self, root: Json) -> None:
        self._root = root

    def locate(self, reference: object, source: Path) -> Path | None:
        """Return the path of the schema that a reference at `source` means, if it has one."""
        if not isinstance(reference, str):
            return None
        with suppress(ValueError):  # it is no URI
            uri, fragment = urldefrag(urljoin(self._base_at(source), reference))
            if fragment and not fragment.startswith("/"):
                return self._named.get(f"{uri}#{fragment}")
            steps = steps_of(fragment)
            # People paste schemas with ids into each other, and mean the outermost root.
            for start in self._named.get(uri), () if reference.startswith("#") else None:
                if start is not None and isinstance(at(self._root, start + steps), dict | bool):
                    return start + steps
        return None

    def _base_at(self, path: Path) -> str:
        base, node = _BASE_URI, self._root
        for step in (None, *path):
            node = node if step is None else at(node, (step,))
            if isinstance(node, dict) and isinstance(node.get("$id"), str):
                base = urldefrag(urljoin(base, node["$id"])).url
        return base

    @cached_property
    def _named(self) -> dict[str, Path]:
        named: dict[str, Path] = {self._base_at(()): ()}
        for path, node in objects_in(self._root):
            names = [
                node.get("$id"),
                *(f"#{node[k]}" for k in ("$anchor", "$dynamicAnchor") if k in node),
            ]
            for name in names:
                if isinstance(name, str):
                    fragment = name.partition("#")[2]
                    named.setdefault(self._base_at(path) + (fragment and f"#{fragment}"), path)
        return named


def objects_in(value: Any, path: Path = ()) -> Iterator[tuple[Path, Json]]:
    if isinstance(value, dict):
        yield path, value
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from objects_in(item, (*path, str(key)))


def has_references(schema: Json) -> bool:
    return any("$ref" in node or "$dynamicRef" in node for _, node in objects_in(schema))


def can_inline(schema: Json) -> bool:
    """Return True if the references can be inlined with nothing lost, and at a modest size."""
    sizes: dict[int, float] = {}

    def inlined_size(value: Any) -> float:
        if not isinstance(value, dict | list):
            return len(str(value)) + 2
        if id(value) not in sizes:
            sizes[id(value)] = float("inf")  # a circular reference reads this
            items = [*value, *value.values()] if isinstance(value, dict) else value
            sizes[id(value)] = sum(map(inlined_size, items)) + target_size(value)
        return sizes[id(value)]

    def target_size(value: Any) -> float:
        if not isinstance(value, dict) or value.keys().isdisjoint(("$ref", "$dynamicRef")):
            return 0
        target = follow_pointer(schema, value.get("$ref"))
        return inlined_size(target) if isinstance(target, dict) else float("inf")

    used = {key: item for key, item in schema.items() if key not in TABLES}
    written = len(json.dumps(schema, default=str))
    return inlined_size(used) <= max(_MAX_INLINED_CHARACTERS, _MAX_INLINED_GROWTH * written)


def alternatives(schema: Any, root: Json, depth: int = 20) -> Iterator[Json]:
    """Yield the plain schemas that a value of this one may have to match."""
    if schema is False or not depth:
        return
    if not isinstance(schema, dict):
        yield {}
        return
    branches = [branch for key in ("allOf", "anyOf", "oneOf") for branch in schema.get(key, ())]
    if "$ref" in schema:
        branches.append(follow_pointer(root, schema["$ref"]))
    if not branches or schema.keys() & {"type", "properties", "items"}:
        yield schema
    for branch in branches:
        yield from alternatives(branch, root, depth - 1)
