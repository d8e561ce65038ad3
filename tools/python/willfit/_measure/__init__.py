"""Runs a scenario in real PyTorch, for `willfit measure`, and a card, for `willfit calibrate`.

`jobs` is what the program calls. `steps` has the loops, `profiling` follows their allocations and
`events` compares those with the prediction. `exported` and `configs` make the models; `host` and
`gpu` limit and read the memory.
"""
