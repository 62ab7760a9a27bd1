"""The `check` command, which finds out what an endpoint supports.

Each of the `probes` tests one feature with a small request. The `survey` runs them, and suggests
constructor arguments from what they find. `command` reads the options, and prints the report.
"""
