"""Respells a regular expression for the engine that DeepSeek and our validator share.

Patterns are written for JavaScript or for Python. The service compiles them with the Rust crate
`jsonschema`, and refuses the whole request if one fails. We validate with `jsonschema-rs`, which
wraps that crate. Its versions differ in what they take and in what `\\w` means, so the forms that
we write mean the same to all of them.
"""

import re
from functools import lru_cache

from pydantic_core import SchemaError, SchemaValidator, core_schema

from ..._support.forking import importing

_SURROGATE_PAIR = r"\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}"
_ESCAPE = rf"""
    {_SURROGATE_PAIR} | \\[pPxu]\{{[^}}]*\}} | \\x[0-9a-fA-F]{{2}} | \\u[0-9a-fA-F]{{4}}
  | \\0[0-7]{{0,2}} | \\c[A-Za-z] | \\.
"""
_POSIX_CLASS = r"\[:\^?[a-z]+:\]"
_TOKEN = re.compile(
    rf"""
    (?P<escape> {_ESCAPE} )
  | (?P<anything> \[\^\] (?= [*+?{{] | [^\]]*+\Z ) )    # JavaScript's [^], and not Python's [^]]
  | (?P<opening> \[\^?+ ) (?P<members> \]?+ (?: {_POSIX_CLASS} | \\. | [^\]\\] )*+ ) \]
  | (?P<comment> \(\?\#[^)]*\) )
  | (?P<brace> \{{ (?: \d+,?\d*\}} | ,\d+\}} )? )
    """,
    re.VERBOSE | re.DOTALL,
)
_CHARACTER = rf"(?! \\[dswpDSWP] | {_POSIX_CLASS} ) (?> {_ESCAPE} | . )"
_MEMBER = re.compile(
    rf"(?P<low> {_CHARACTER} ) - (?P<high> {_CHARACTER} ) | {_ESCAPE} | {_POSIX_CLASS} | .",
    re.VERBOSE | re.DOTALL,
)

# To the engine, `\<` and `\>` are the edges of a word.
_ESCAPES = {r"\Z": r"\z", r"\a": r"\x07", r"\e": r"\x1b", r"\<": "<", r"\>": ">"}
_MEMBERS = {r"\b": r"\x08", "[": r"\[", "]": r"\]", "-": r"\-"}
_POSIX_MEMBERS = {
    "[:alnum:]": "0-9A-Za-z",
    "[:alpha:]": "A-Za-z",
    "[:digit:]": "0-9",
    "[:lower:]": "a-z",
    "[:space:]": r"\x09-\x0d\x20",
    "[:upper:]": "A-Z",
    "[:xdigit:]": "0-9A-Fa-f",
}

# The members of each shorthand class: as JavaScript reads it, and as pydantic does.
_SPACES = {r"\s": r"\p{White_Space}\ufeff", r"\S": r"\P{White_Space}"}
_ASCII = _SPACES | {
    r"\d": "0-9",
    r"\D": r"\x00-/:-\u{10ffff}",
    r"\w": "0-9A-Z_a-z",
    r"\W": r"\x00-/:-@\[-\^`\{-\u{10ffff}",
}
_UNICODE = _SPACES | {
    r"\d": r"\p{Nd}",
    r"\D": r"\P{Nd}",
    r"\w": r"\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control}",
    r"\W": r"\p{C}\p{No}\p{Pd}\p{Pe}\p{Pf}\p{Pi}\p{Po}\p{Ps}\p{S}\p{Z}",
}
_LOOKAROUND_OR_ESCAPE = re.compile(r"(?P<lookaround>\(\?<?[=!])|(?P<backreference>\\[1-9])|\\.")


@lru_cache(maxsize=1024)
def repair_pattern(pattern: str) -> str | None:
    """Return the pattern as the service can compile it, or None if there is no such spelling."""
    try:
        respelled = _TOKEN.sub(_respell, pattern)
        _compile(respelled)
    except (KeyError, SchemaError, ValueError):
        return None
    return respelled


def without_shorthands(pattern: str, *, unicode: bool) -> str:
    """Write out the members of `\\w`, `\\d` and `\\s`, in a pattern that has been repaired."""
    classes = _UNICODE if unicode else _ASCII

    def write_out(token: re.Match[str]) -> str:
        if token.lastgroup == "members":
            members = _MEMBER.sub(lambda each: classes.get(each[0], each[0]), token["members"])
            return f"{token['opening']}{members}]"
        return f"[{classes[token[0]]}]" if token[0] in classes else token[0]

    return _TOKEN.sub(write_out, pattern)


def _compile(pattern: str) -> None:
    with importing:
        from jsonschema_rs import Draft202012Validator

    pattern = without_shorthands(pattern, unicode=False)
    Draft202012Validator({"pattern": pattern})
    # Newer versions take more than the service, such as `[]` and the oversized `.{1,65535}`.
    # pydantic has the bare engine underneath, which takes neither, and no lookaround.
    SchemaValidator(core_schema.str_schema(pattern=_LOOKAROUND_OR_ESCAPE.sub(_regular, pattern)))


def _regular(part: re.Match[str]) -> str:
    return "(?:" if part["lookaround"] else "x" if part["backreference"] else part[0]


def _respell(token: re.Match[str]) -> str:
    match token.lastgroup:
        case "escape":
            return _respell_escape(token[0])
        case "anything":
            return r"[\s\S]"
        case "members":
            if re.search(r"&&|~~|--\[", token["members"]):
                raise ValueError("Engines do not agree on operations between classes.")
            return f"{token['opening']}{_MEMBER.sub(_respell_member, token['members'])}]"
        case "brace":
            return r"\{" if token[0] == "{" else token[0].replace("{,", "{0,")
    return ""  # a comment


def _respell_escape(escape: str) -> str:
    if escape == r"\k":
        raise ValueError("The service has no named backreferences.")
    if re.fullmatch(_SURROGATE_PAIR, escape):
        return bytes.fromhex(escape.replace(r"\u", "")).decode("utf-16-be")
    if escape.startswith(r"\0"):
        return rf"\x{int(escape[1:], 8):02x}"
    if escape[:-1] == r"\c":  # a control character
        return rf"\x{ord(escape[-1]) % 32:02x}"
    return _ESCAPES.get(escape, escape) if escape[1].isascii() else escape[1]


def _respell_member(member: re.Match[str]) -> str:
    """Respell a part of a class, in which the dash of `[\\w-.]` is a dash and not a range."""
    text, whole = member[0], member.string
    if member["low"]:
        return f"{_respell_character(member['low'])}-{_respell_character(member['high'])}"
    if text.startswith("[:"):
        return _POSIX_MEMBERS[text]  # a rarer class has the pattern left out
    is_at_an_end = member.start() == 0 or member.end() == len(whole)
    return text if text == "-" and is_at_an_end else _respell_character(text)


def _respell_character(text: str) -> str:
    return _MEMBERS.get(text) or (_respell_escape(text) if text[0] == "\\" else text)
