"""One run of a loop outside the models, and when it has shown all that it will."""

import math
from dataclasses import dataclass, field
from typing import Any

from .._torch.graph import Form, Kind, Statement, flatten, values_in
from .recorder import ScriptRecorder, bytes_of

# The first makes the optimizer's state, and two more show what grows.
FEWEST_TRIPS = 3
LONGEST_PERIOD = 4
# A loop over data whose sizes keep changing is left after this many.
VARYING_TRIPS = 6
MOST_TRAINING_TRIPS = 16
# A loop that is part of one computation, as over time, is run whole if it has no more than this.
LONGEST_COMPUTATION = 512
# For a loop that fills a buffer of experience before it trains.
LONGEST_WARM_UP = 5000
# Growth that matters, in bytes: for each trip, and for all.
SMALLEST_GROWTH = 1 << 10
SMALLEST_TOTAL = 1 << 20


def is_growth(size: int, trips: float) -> bool:
    return size >= SMALLEST_GROWTH or SMALLEST_TOTAL <= size * trips < math.inf


def operation_of(statement: Statement) -> Any:
    members = [each for each in statement.operands() if each.kind is Kind.MEMBER]
    return (statement.form, statement.name, statement.place, *members)


def shapes_of(statement: Statement) -> Any:
    return [each.seen for each in values_in(statement.results) if each.kind is Kind.TENSOR]


def period_of(trips: list[Any]) -> int | None:
    periods = range(1, min(LONGEST_PERIOD, len(trips) // 2) + 1)
    return next((n for n in periods if trips[-n:] == trips[-2 * n : -n]), None)


@dataclass(eq=False)
class Loop:
    place: str
    means_to_train: bool = False
    is_users: bool = True
    length: float = math.inf
    is_over_data: bool = False
    trains: bool = False
    updates: bool = False
    is_cut: bool = False
    # The time at which each trip that did anything began, and at which the last one ended.
    starts: list[int] = field(default_factory=list)
    end: int = 0
    operations: list[Any] = field(default_factory=list)
    shapes: list[Any] = field(default_factory=list)
    last_trip: list[Statement] = field(default_factory=list)
    # The trips before this one do not count towards being steady.
    settled_from: int = 0
    # How often each periodic condition has been asked in it.
    visits: dict[Any, int] = field(default_factory=dict)

    def add_trip(self, start: int, statements: list[Statement]) -> None:
        self.last_trip = [each for each in flatten(statements) if not each.is_pure]
        self.starts.append(start)
        self.operations.append(list(map(operation_of, self.last_trip)))
        self.shapes.append([self.operations[-1], *map(shapes_of, self.last_trip)])

    def kept_bytes(self, recorder: ScriptRecorder) -> int:
        """Of the tensors that each trip makes, and that outlive the next two."""
        first, last = self.starts[-3:-1]
        return sum(
            bytes_of(each)
            for each in list(recorder.values.values())
            if each.maker
            and first < each.maker.time < last
            and operation_of(each.maker) in self.operations[-1]
        )

    def carries_graph(self, recorder: ScriptRecorder) -> bool:
        first, last = self.starts[-2:]
        read = (value for each in self.last_trip for value in each.operands())
        return any(v.maker and first < v.maker.time < last and recorder.learns(v) for v in read)

    def verdict(self, recorder: ScriptRecorder) -> str | None:
        """None to go on. Otherwise why the trips that are left out may take more, if they may."""
        count = len(self.starts) - self.settled_from
        if count < FEWEST_TRIPS or len(self.starts) >= self.length:
            return None
        is_waiting = self.means_to_train and not recorder.backwards
        if is_waiting and not self.is_over_data and count < LONGEST_WARM_UP:
            return None
        is_steady = period_of(self.shapes[self.settled_from :])
        varying = f"the sizes in the loop at {self.place} change from one trip to the next"
        if self.trains:
            if is_steady:
                return ""
            if self.length <= MOST_TRAINING_TRIPS and not self.is_over_data:
                return None
            if count >= VARYING_TRIPS and period_of(self.operations):
                return varying
            unsteady = f"the loop at {self.place} did not become steady"
            return unsteady if count >= MOST_TRAINING_TRIPS else None
        if not period_of(self.operations):
            return varying if self.is_over_data and count >= MOST_TRAINING_TRIPS else None
        kept, is_carried = self.kept_bytes(recorder), self.carries_graph(recorder)
        is_short = self.length <= LONGEST_COMPUTATION or math.isinf(self.length)
        calls_layers = any(each.form is Form.LAYER for each in self.last_trip)
        is_repetition = is_steady and calls_layers and not (kept or is_carried)
        is_computation = not self.is_over_data and not is_repetition
        if is_computation and is_short and count < LONGEST_COMPUTATION:
            return None
        if not is_steady:
            return varying if count >= VARYING_TRIPS else None
        grows = f"each trip of the loop at {self.place} keeps more memory, and not all are counted"
        return grows if is_growth(kept, self.length) or is_carried else ""
