"""Matches a JSON Schema's patterns, which mean what ECMA-262 says and not what `re` does."""

import re
from contextlib import suppress

from pydantic_core import SchemaError, SchemaValidator, core_schema
from regress import Regex, RegressError

_ESCAPED_PUNCTUATION = re.compile(r"\\([\W_])")


def matches(pattern: str, text: str) -> bool:
    """Search the text. Raise `re.error` if the pattern is neither ECMA-262's nor Python's."""
    # Unicode mode refuses needless escapes, such as `\-`, which many schemas have.
    strict = _ESCAPED_PUNCTUATION.sub(lambda escape: rf"\u{{{ord(escape[1]):x}}}", pattern)
    try:
        return Regex(strict, "u").find(text) is not None
    except RegressError:  # perhaps written for Python, as in `(?P<name>…)`
        return re.search(pattern, text) is not None


def matches_for_pydantic(pattern: str, text: str) -> bool:
    """Return True if either of pydantic's engines finds the pattern. Both read `\\w` as Unicode."""
    for engine in "rust-regex", "python-re":
        with suppress(SchemaError):  # this engine cannot compile it
            schema = core_schema.str_schema(pattern=pattern, regex_engine=engine)
            if SchemaValidator(schema).isinstance_python(text):
                return True
    return False
