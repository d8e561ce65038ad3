"""The code of `willfit measure`, from this checkout."""

import sys
from pathlib import Path

sys.path.insert(1, str(Path(__file__).parents[2] / "tools/python"))
from willfit._measure.events import SLACK, Event, Measurement, first_difference
from willfit._measure.exported import load_exported
from willfit._measure.profiling import record
from willfit._measure.steps import Generation, Step, measure, record_steps, tensors_in

__all__ = [
    "SLACK",
    "Event",
    "Generation",
    "Measurement",
    "Step",
    "first_difference",
    "load_exported",
    "measure",
    "record",
    "record_steps",
    "tensors_in",
]
