"""Steers the script: ends its loops early, and takes the branches that a long run would reach."""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Sized
from dataclasses import dataclass, field
from typing import Any, NoReturn

from .._torch.graph import Form, values_in
from .._torch.loops import trips
from .._torch.sizes import COMPARISONS, Traced, derive, plain
from .guesses import ORDERS, Guess
from .instrument import Site
from .loops import Loop
from .recorder import ScriptRecorder
from .request import Lessons

OPPOSITES = dict(COMPARISONS.values())
MOST_CHUNKS = 64
LONGEST_ACCUMULATION = 130


@dataclass
class Running:
    """A loop's present trip, and the recorder's counts as it began."""

    loop: Loop
    start: int = 0
    index: int = 0
    effects: int = -1
    backwards: int = 0
    updates: int = 0


@dataclass
class Counter:
    """The left side of a comparison in a training loop."""

    site: Site
    latest: int
    first_outcome: bool
    outcome: bool
    # If it is rising towards a bound, the loop in which it would get there.
    nears_bound_in: Loop | None = None
    # What is added to it, once it has been made to get there.
    lead: int | None = None
    is_due: bool = False


class Trips:
    """An iterator that, unlike a generator, holds no item."""

    def __init__(self, items: Iterable[Any], goes_on: Callable[[], bool]) -> None:
        self.items = iter(items)
        self.goes_on = goes_on

    def __iter__(self) -> "Trips":
        return self

    def __next__(self) -> Any:
        if not self.goes_on():
            raise StopIteration
        return next(self.items)


@dataclass
class Control:
    recorder: ScriptRecorder
    lessons: Lessons
    sizes: dict[str, int]
    # Ends this run, so that another may start with the lessons.
    start_again: Callable[[], NoReturn]
    sites: list[Site] = field(default_factory=list)
    # None for a loop that is left alone.
    stack: list[Running | None] = field(default_factory=list)
    finished: list[Loop] = field(default_factory=list)
    counters: dict[tuple[int, str], Counter] = field(default_factory=dict)
    # What this run did that the script would not have, in case it then fails.
    forced: list[str] = field(default_factory=list)
    last_answer: tuple[str, int] = ("", -1)
    has_cut: bool = False
    # The comparisons of a marked size, as in `if args.batch_size > 64`.
    guards: dict[tuple[str, str], tuple[int, int]] = field(default_factory=dict)

    def place_of(self, site: Site) -> str:
        return self.recorder.places.spell(site.path, site.line)

    def open_layer(self, path: str) -> NoReturn:
        self.lessons.opened.add(path)
        self.start_again()

    def running(self) -> list[Running]:
        return [each for each in self.stack if each]

    def loop(self, number: int) -> contextlib.AbstractContextManager[None]:
        site = self.sites[number]
        return self.watching(Loop(self.place_of(site), site.means_to_train))

    @contextlib.contextmanager
    def watching(self, loop: Loop) -> Iterator[None]:
        recorder = self.recorder
        if not recorder.is_in_main_thread():
            yield
            return
        is_watched = recorder.is_at_step and not recorder.open_loops
        self.stack.append(Running(loop) if is_watched else None)
        try:
            yield
        finally:
            if running := self.stack.pop():
                self.end_trip(running)
                loop.end = running.start
                self.finished += [loop] * bool(loop.starts)

    def innermost(self) -> Running | None:
        return self.stack[-1] if self.stack and self.recorder.is_in_main_thread() else None

    def over(self, items: Any) -> Any:
        if not (running := self.innermost()):
            return items
        if getattr(items, "gi_code", None) is Control.chunk_indices.__code__:
            self.stack[-1] = None
            return items
        if isinstance(items, Sized):
            with contextlib.suppress(TypeError, OverflowError, NotImplementedError):
                running.loop.length = len(items)
        return Trips(items, lambda: self.goes_on(running))

    def again(self) -> bool:
        running = self.innermost()
        return not running or self.goes_on(running)

    def end_trip(self, running: Running) -> bool:
        """Whether the trip did anything."""
        recorder, loop = self.recorder, running.loop
        if running.effects == recorder.effects:
            return False
        recorder.flush()
        has_run = running.effects >= 0
        if has_run:
            loop.add_trip(running.start, recorder.root.statements[running.index :])
            if recorder.backwards > running.backwards and not loop.trains:
                loop.trains, loop.settled_from = True, len(loop.starts) - 1
            loop.updates |= recorder.updates > running.updates
            recorder.name_variables()
            recorder.trip_start = recorder.clock + 1
        recorder.clock += 1
        running.start, running.index = recorder.clock, len(recorder.root.statements)
        running.effects, running.backwards = recorder.effects, recorder.backwards
        running.updates = recorder.updates
        return has_run

    def goes_on(self, running: Running) -> bool:
        loop = running.loop
        if not self.end_trip(running) or (doubt := loop.verdict(self.recorder)) is None:
            return True
        if self.bring_forward(loop):
            loop.settled_from = len(loop.starts)
            return True
        if self.awaits_update(loop):
            return True
        if doubt:
            self.recorder.doubt(doubt)
        loop.is_cut = self.has_cut = True
        return False

    def awaits_update(self, loop: Loop) -> bool:
        """A library may be counting micro-batches, and the optimizer's state is yet to be seen."""
        is_main = loop.is_over_data or loop is self.running()[0].loop
        is_early = self.recorder.has_optimizer and self.recorder.updates < 2
        return loop.trains and is_main and is_early and len(loop.starts) < LONGEST_ACCUMULATION

    def bring_forward(self, loop: Loop) -> bool:
        """Makes a counter reach its bound, as in `if epoch == 5` or `if step > warm_up`."""
        for counter in self.counters.values():
            site = counter.site
            if counter.nears_bound_in is not loop or not site.costly - site.seen:
                continue
            counter.nears_bound_in, place = None, self.place_of(site)
            if place in self.lessons.unforced:
                self.recorder.doubt(f"the branch at {place} was not reached")
                continue
            counter.is_due = True
            self.forced.append(place)
            return True
        return False

    def training_loop(self) -> Loop | None:
        recorder = self.recorder
        if not self.stack or not recorder.is_at_step or not recorder.is_in_main_thread():
            return None
        for each in reversed(self.running()):
            if each.loop.trains or each.loop.means_to_train or recorder.backwards > each.backwards:
                return each.loop
        return None

    def most_trips(self) -> float:
        return math.prod(each.loop.length for each in self.running())

    def remainder(self, number: int, key: str, count: Any, period: Any, rare: Any) -> Any:
        """What happens every so many trips is made to happen in every other one."""
        natural = count % period
        loop = self.training_loop()
        if (
            not loop
            or not self.sites[number].costly
            or {type(count), type(period), type(rare)} != {int}
        ):
            return natural
        site, is_rare = self.sites[number], natural == rare
        counter = self.counters.setdefault((number, key), Counter(site, count, is_rare, is_rare))
        visits = loop.visits.setdefault((number, key), 0)
        is_forcible = 2 < period <= self.most_trips() and 0 <= rare < period
        if not is_forcible or self.place_of(site) in self.lessons.unforced:
            if is_forcible:
                self.recorder.doubt(
                    f"the branch at {self.place_of(site)} may not have been reached"
                )
            return natural
        if count != counter.latest or not visits:
            counter.latest, counter.outcome = count, counter.first_outcome ^ bool(visits % 2)
            loop.visits[number, key] += 1
        if counter.outcome != is_rare:
            self.forced.append(self.place_of(site))
        return rare if counter.outcome else rare + 1

    def compare(self, number: int, key: str, order: str, count: Any, bound: Any) -> Any:
        outcome, site = ORDERS[order](count, bound), self.sites[number]
        if type(count) is not int or type(bound) is not int:
            return outcome
        if not (loop := self.training_loop()):
            if count in self.sizes.values() and bound > 1 and not self.stack:
                held = order if outcome else OPPOSITES[order]
                self.guards.setdefault((self.place_of(site), held), (count, bound))
            return outcome
        counter = self.counters.setdefault((number, key), Counter(site, count, False, False))
        if counter.is_due:
            counter.lead, counter.is_due = bound - count, False
        elif counter.lead is None and counter.latest < count <= bound:
            # The loop that it counts in is the innermost one that is long enough.
            steps, reach = (bound - count) / (count - counter.latest), 1.0
            for each in reversed(self.running()):
                if (reach := reach * each.loop.length) > steps + len(each.loop.starts):
                    counter.nears_bound_in = loop
                    break
        counter.latest = count
        return ORDERS[order](count + (counter.lead or 0), bound)

    def toss(self, number: int, natural: Any) -> Any:
        """A condition on a random number goes the way that costs, or both ways in turn."""
        recorder, site = self.recorder, self.sites[number]
        is_in_model = recorder.frame is not recorder.root
        if recorder.is_fetching or not site.costly or not (is_in_model or self.training_loop()):
            return natural
        site.tosses += 1
        return max(site.costly) if len(site.costly) == 1 else site.tosses % 2 == 1

    def extreme(self, function: Any, *items: Any) -> Any:
        """`min` and `max` would forget where a size came from."""
        if function in (min, max) and any(isinstance(each, Traced) for each in items):
            found = derive(Form.FUNCTION, function.__name__, function, *items)
            if found is not NotImplemented:
                return found
        return function(*items)

    def asking(self) -> None:
        Guess.was_compared = False

    def branch(self, number: int, _: None, test: Any) -> bool:
        outcome, site = bool(test), self.sites[number]
        site.seen.add(outcome)
        if Guess.was_compared:
            Guess.was_compared = False
            self.tell(self.place_of(site), outcome, (not outcome) in site.costly)
        return outcome

    def tell(self, place: str, outcome: bool, other_may_cost: bool) -> None:
        recorder = self.recorder
        way = f"the condition at {place} depends on data, and was taken to be "
        if way + str(not outcome).lower() in recorder.notes | recorder.doubts:
            for each in (recorder.notes, recorder.doubts):
                each.pop(way + str(not outcome).lower(), None)
            recorder.notes[f"the condition at {place} depends on data, and went both ways"] = None
        elif not any(f"at {place} depends" in each for each in recorder.notes):
            (recorder.doubts if other_may_cost else recorder.notes)[way + str(outcome).lower()] = (
                None
            )

    def answer(self, likely: bool) -> bool:
        """To a question about the contents of a tensor."""
        recorder = self.recorder
        place = recorder.places.here()
        self.last_answer = (place, recorder.layer_calls)
        Guess.was_compared = True
        outcome = likely ^ (place in self.lessons.flipped)
        if recorder.frame is not recorder.root and not recorder.places.here(within_module=True):
            kind = type(recorder.frame.node.module).__name__
            way = f"depends on data, and was taken to be {str(outcome).lower()}"
            recorder.doubt(f"a condition in `{kind}` {way}")
        return outcome

    def chunks(self, number: int, collects: bool, make: Any, *bounds: Any) -> Any:
        """`range(0, n, chunk)`, whose length may follow the batch and so is kept as a loop."""
        span, recorder, site = make(*bounds), self.recorder, self.sites[number]
        where = (site.path, site.line)
        if (
            make is range
            and 0 < len(span) <= MOST_CHUNKS
            and span.step > 1
            and span.step != self.sizes.get("batch")
            and self.sizes
            and (collects or recorder.context().has_grad)
            and recorder.is_in_main_thread()
            and not (recorder.open_loops or recorder.is_paused or where in self.lessons.unrolled)
        ):
            return self.chunk_indices(where, list(bounds))
        return span

    def chunk_indices(self, where: tuple[str, int], bounds: list[Any]) -> Iterator[Any]:
        recorder = self.recorder
        statements, first = recorder.statements, len(recorder.statements)
        indices = trips(recorder, where, bounds)
        index = next(indices)
        effects = recorder.effects
        yield index
        if recorder.effects > effects:
            yield from indices
            return
        # It is a loop on the host, all of whose trips are needed.
        del indices
        recorder.loops.pop()
        recorder.effects -= sum(each.form is Form.TRIP for each in statements[first:])
        for value in values_in([each.results for each in statements[first:]]):
            value.frame = None
        del statements[first:]
        yield from range(*map(plain, bounds))[1:]

    def check_unchunked(self) -> None:
        """Each trip of a loop that trains must be run."""
        if self.recorder.open_loops:
            self.lessons.unrolled.add(self.recorder.loops[-1])
            self.start_again()
