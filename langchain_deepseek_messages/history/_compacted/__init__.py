"""A compacted thread, whose messages all stay while the model is shown less.

A `record` says what is left out, and the `view` is what then remains. A reply carries a copy of the
record whenever that has changed, so the record goes wherever the messages go. `stored` reads and
writes those copies, and `earlier_versions` reads the formats that came before.
"""
