"""Shortens the history of a chain or a plain graph without losing the prompt cache."""

from ._trim import trim_in_steps

__all__ = ["trim_in_steps"]
