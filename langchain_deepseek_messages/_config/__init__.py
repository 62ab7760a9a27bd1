"""The model's settings and a call's arguments.

`settings` declares the fields. `arguments` reads whatever a caller passes, in any spelling, under
those fields' names. A `CallConfig` lays a call's arguments over the model's settings and freezes
the result, so that no other layer ever reads an argument.
"""
