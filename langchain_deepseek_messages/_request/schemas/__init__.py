"""Turns any description of a tool into a JSON Schema that the service accepts.

`definitions` finds the name, description and schema in a function, a class or a dict. `repair`
copies that schema, and changes only what the service would refuse. `validation` checks a value
against the copy.
"""
