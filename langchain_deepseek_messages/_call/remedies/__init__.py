"""The ways to recover from a request that did not give a usable reply.

Each remedy looks at the call's log. If the last outcome is one that it handles, it returns the
request to send next. It counts its earlier tries in the same log, so it keeps no state.
"""
