"""The only code that does I/O, and the steps through which the rest asks for it."""
