"""Writes a training script as a `step`.

`runs` runs the script in a process of its own, where `files` keeps it from writing and `cuda` shows
it a GPU. `tracer` records it as `_torch` records a module, while `control` ends each loop once it
is steady. `step` writes the record, and `importer` fits the texts of several runs to the batch.
"""
