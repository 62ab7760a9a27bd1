"""Many tenants and faults at once, on the injected clock, through the public API alone.

`plan` draws a run from a seed, `server` plays the service, `callers` makes the calls, and `rules`
checks what happened against the rules of admission.
"""
