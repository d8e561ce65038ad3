"""Writes a model of transformers or diffusers, from its config alone. It uses `_torch`.

`text_model` traces a model of text in each mode and at every length. `calls` has the ways in which
such a model is called, and `caches` turns what generation keeps into the language's `cache`.
"""
