"""A run's allocations and frees, and where two runs part."""

import itertools
from dataclasses import dataclass, field

# PyTorch wraps Python numbers in tensors of a few bytes, and not every one is followed.
SLACK = 1024


@dataclass
class Event:
    """An allocation, or with a negative size a free, and the bytes live after it."""

    size: int
    phase: str
    where: str
    live: int = 0
    is_scratch: bool = False


@dataclass
class Measurement:
    """Its figures have the names that `willfit report --format json` gives them."""

    figures: dict[str, int] = field(default_factory=dict)
    events: list[Event] = field(default_factory=list)
    outputs: list[tuple[str, tuple[int, ...]]] = field(default_factory=list)
    with_scratch: list[Event] = field(default_factory=list)


def first_and_last_micro_batch(events: list[Event]) -> list[Event]:
    """willfit follows two micro-batches, since each later one repeats the second."""
    pairs = enumerate(itertools.pairwise(events), 1)
    starts = [i for i, (a, b) in pairs if (a.phase, b.phase) == ("backward", "forward")]
    return events[: starts[0]] + events[starts[-1] :] if starts else events


def first_difference(
    predicted: list[Event], measured: list[Event]
) -> tuple[Event | None, Event | None] | None:
    """Compares the high-water marks: where a run of allocations ends.

    Which of two results is allocated first, or which of two operands is freed first, changes no
    figure, and so is no difference.
    """

    def crests(events: list[Event]) -> list[Event]:
        large = [event for event in events if abs(event.size) > SLACK]
        following = [event.size for event in large[1:]] + [-1]
        return [e for e, size in zip(large, following, strict=False) if e.size > 0 > size]

    pairs = itertools.zip_longest(crests(predicted), crests(first_and_last_micro_batch(measured)))
    for ours, theirs in pairs:
        if ours is None or theirs is None or abs(ours.live - theirs.live) > SLACK:
            return ours, theirs
    return None
