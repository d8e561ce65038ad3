"""The many traces that one import makes of one module."""

import contextlib
import io
import linecache
import logging
import sys
import traceback
from collections.abc import Iterator
from typing import Any

from .._errors import TraceError
from .bindings import PACKAGE, PYTORCH
from .branches import Branches, DataDependent, Site, is_refusal
from .execution import Shapes
from .generalize import Comparison
from .graph import Frame, walk
from .inputs import Example
from .loops import MustUnroll, gather_loops
from .recorder import MustOpen
from .tracer import Trace, Tracer
from .tree import Tree


def explain(error: BaseException) -> str:
    """The error, and the last line of the user's that led to it."""
    message = str(error) if isinstance(error, TraceError) else f"{type(error).__name__}: {error}"
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if not frame.filename.startswith((PACKAGE, PYTORCH, "<frozen", "<string>")) and frame.line:
            return f"{message}\n  at {frame.filename}:{frame.lineno}: {frame.line}"
    return message


@contextlib.contextmanager
def silence() -> Iterator[None]:
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            yield
    finally:
        logging.disable(level)


class Session:
    def __init__(self, tree: Tree, example: Example, shapes: Shapes, is_training: bool) -> None:
        self.tree = tree
        self.example = example
        self.shapes = shapes
        self.is_training = is_training
        self.branches = Branches(set())
        self.warms_up = False
        self.latest: Tracer | None = None

    def make_tracer(self, dtype: Any, branches: Branches) -> Tracer:
        return Tracer(self.tree, self.shapes, self.is_training, dtype, branches)

    def run(self, sizes: dict[str, int], dtype: Any, branches: Branches) -> Trace:
        """An import leaves cycles through the frames above it, which keep their tensors alive."""
        imported = len(sys.modules)
        trace = self.run_once(sizes, dtype, branches)
        if len(sys.modules) == imported:
            return trace
        return self.run_once(sizes, dtype, Branches(branches.taken))

    def run_once(self, sizes: dict[str, int], dtype: Any, branches: Branches) -> Trace:
        try:
            tracer = self.latest = self.make_tracer(dtype, branches)
            # What `forward` prints would be of stand-ins, and would come once for each trace.
            with silence():
                if self.warms_up:
                    tracer.warm_up(self.example, sizes)
                return tracer.run(self.example, sizes)
        except (MustOpen, MustUnroll):
            raise
        except Exception as error:
            at = "".join(f", {name} = {size}" for name, size in sizes.items())
            mode = "train" if self.is_training else "eval"
            raise TraceError(f"{explain(error)}\n  in {mode} mode{at}") from error

    def trace(self, sizes: dict[str, int]) -> Trace:
        while True:
            try:
                trace = self.trace_branches(sizes)
                gather_loops(trace.root.statements)
                for _, statement in walk(trace.root):
                    if statement.callee:
                        gather_loops(statement.callee.statements)
                return trace
            except MustUnroll as needed:
                self.tree.unrolled.add(needed.site)
            except TraceError:
                if not self.latest or not self.latest.recorder.loops:
                    raise
                # Something may have needed all the trips.
                self.tree.unrolled.add(self.latest.recorder.loops[-1])

    def trace_branches(self, sizes: dict[str, int]) -> Trace:
        taken: set[Site] = set()
        while True:
            self.branches = Branches(taken)
            try:
                trace = self.run(sizes, None, self.branches)
                break
            except TraceError as error:
                site = self.branches.latest
                if not site or site in taken or not is_refusal(error.__cause__):
                    raise
                taken.add(site)
        for site in self.branches.visits:
            if site not in taken and not self.is_harmless(site, trace, sizes):
                file, line, _ = site
                place = f"{file}:{line}: {linecache.getline(file, line).strip()}"
                raise DataDependent("control flow", f"\n  at {place}")
        return self.second_call(trace, sizes) if trace.leftovers.stored else trace

    def second_call(self, first: Trace, sizes: dict[str, int]) -> Trace:
        """A module may fill a cache at its first call. One of a fixed shape becomes a buffer."""
        with contextlib.suppress(TraceError):
            doubled = {name: 2 * size for name, size in sizes.items()}
            other = self.run(doubled, None, Branches(self.branches.taken))
            shapes = [[each.seen.shape for each in one.leftovers.stored] for one in (first, other)]
            if shapes[0] == shapes[1]:
                self.warms_up = True
                branches = Branches(self.branches.taken)
                second = self.run(sizes, None, branches)
                if branches.visits.keys() <= self.branches.visits.keys():
                    return second
        self.warms_up = False
        return first

    def is_harmless(self, site: Site, trace: Trace, sizes: dict[str, int]) -> bool:
        try:
            other = self.run(sizes, None, Branches(self.branches.taken | {site}))
        except TraceError as error:
            return is_refusal(error.__cause__)
        comparison = Comparison().run(trace.root, other.root)
        return comparison.is_alike and not comparison.wrong

    def retrace(self, sizes: dict[str, int], dtype: Any) -> Frame:
        branches = Branches(self.branches.taken)
        trace = self.run(sizes, dtype, branches)
        if branches.visits.keys() - self.branches.visits.keys():
            raise DataDependent("control flow")
        return trace.root
