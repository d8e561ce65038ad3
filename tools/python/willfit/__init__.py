"""Will this network fit on that GPU, and with what batch? Answered without running it.

>>> print(willfit.analyze(model, "f32[-1, 3, 224, 224]", batch=64, mode="train", device="t4"))
"""

from ._api import (
    Settings,
    analyze,
    fits,
    max_batch,
    max_batches,
    measure,
    quantizations,
    serving_limits,
)
from ._errors import Diagnostic, TraceError, WillfitError, WillfitWarning
from ._result import Allowance, Device, Figure, Layer, Measurement, Result, Serving
from ._snapshot import LiveLine, OutOfMemory, RecordedGpu, Snapshot, read_snapshot

__all__ = [
    "Allowance",
    "Device",
    "Diagnostic",
    "Figure",
    "Layer",
    "LiveLine",
    "Measurement",
    "OutOfMemory",
    "RecordedGpu",
    "Result",
    "Serving",
    "Settings",
    "Snapshot",
    "TraceError",
    "WillfitError",
    "WillfitWarning",
    "analyze",
    "fits",
    "max_batch",
    "max_batches",
    "measure",
    "quantizations",
    "read_snapshot",
    "serving_limits",
]
