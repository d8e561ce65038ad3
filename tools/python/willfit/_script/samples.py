"""Samples whose sizes differ, of which a run will at some time meet the largest."""

import copy
import math
from typing import Any

from .._torch.graph import leaves
from .recorder import ScriptRecorder

# No more of a data set than this is read.
MOST_SAMPLES = 50_000
MOST_ELEMENTS = 100_000_000
# Stepping by a prime visits every part of a sorted set early.
STRIDE = 7919
# More numbers than this in a sample are its tokens.
LONGEST_LABEL = 4


def size_of(sample: Any) -> int:
    """Text counts only where it is yet to be tokenized: beside an array it is a name."""
    parts = list(leaves(sample))
    parts += [x for each in parts if not hasattr(each, "shape") for x in fields_of(each)]
    arrays = [each for each in parts if getattr(each, "ndim", 0)]
    if arrays:
        return sum(math.prod(each.shape) for each in arrays)
    numbers = sum(not isinstance(each, str) for each in parts)
    texts = sum(len(each) for each in parts if isinstance(each, str))
    return numbers if numbers > LONGEST_LABEL else texts


def fields_of(item: Any) -> list[Any]:
    """As of a graph, which is an object with arrays."""
    return list(
        leaves(item.to_dict() if hasattr(item, "to_dict") else getattr(item, "__dict__", {}))
    )


class Samples:
    def __init__(self, recorder: ScriptRecorder) -> None:
        self.recorder = recorder
        # For each data set whose samples differ: itself, its largest, and a smaller one.
        self.extremes: dict[int, tuple[Any, Any, Any]] = {}

    def worst(self, dataset: Any, samples: list[Any]) -> list[Any]:
        """One sample stays small, so that the batch has padding."""
        if id(dataset) not in self.extremes:
            if len(set(map(size_of, samples))) < 2:
                return samples
            self.scan(dataset)
        _, largest, other = self.extremes[id(dataset)]
        batch = [largest] * max(len(samples) - 1, 1) + [other]
        return [copy.copy(each) for each in batch[: len(samples)]]

    def scan(self, dataset: Any) -> None:
        length = len(dataset)
        stride = STRIDE if length % STRIDE else 1
        largest = smallest = dataset[0]
        elements = most = least = size_of(largest)
        count = 1
        while count < min(length, MOST_SAMPLES) and elements < MOST_ELEMENTS:
            size = size_of(sample := dataset[count * stride % length])
            if size > most:
                largest, most = sample, size
            elif size < least:
                smallest, least = sample, size
            count, elements = count + 1, elements + size
        self.extremes[id(dataset)] = (dataset, largest, smallest)
        subject = f"the samples at {self.recorder.places.here()} differ in size"
        if count < length:
            self.recorder.doubt(f"{subject}, and only {count:,} of {length:,} were looked at")
        else:
            self.recorder.notes[f"{subject}, so each batch is made of the largest"] = None
