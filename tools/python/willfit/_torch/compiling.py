"""Sees which code runs under `torch.compile`, and where Dynamo would break its graph.

PyTorch's own wrappers stay in place, and are made to run what they wrap as it stands. Python's
stack then shows which of them a statement is inside.
"""

import bisect
import builtins
import contextlib
import dis
import functools
import logging
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any
from unittest import mock

import torch

from .bindings import PACKAGE, PYTORCH, instructions, users_frame
from .compile_options import Options, options_of

CONDITIONS = ("__bool__", "__contains__", "equal", "allclose", "is_nonzero")
SCALARS = ("item", "tolist", "__int__", "__float__", "__index__")
SIZED_BY_DATA = ("nonzero", "argwhere", "masked_select", "unique", "unique_consecutive", "bincount")
JUMPS = {*dis.hasjrel, *dis.hasjabs}
QUESTIONS = ("is_compiling", "is_dynamo_compiling")


class Tag:
    """Tells one frame from a later one at the same address, without keeping its tensors alive.

    It is kept as the frame's trace function, which is the one attribute that a frame can be given.
    """

    def __call__(self, *_: Any) -> None:
        return None


@dataclass(eq=False)
class Scope(Tag):
    """One call of something that is compiled, or with no options, of something that is disabled."""

    options: Options | None
    head: str = "compiled()"
    # Nothing compiles it yet, but the `compile` setting may.
    is_supposed: bool = False
    is_broken: bool = False


@dataclass(eq=False)
class Visit(Tag):
    """One call of a Python function."""

    # A checkpoint, which is compiled whole or not at all.
    is_whole: bool = False
    # The time of each break that it is around, and the instructions that were running.
    breaks: list[int] = field(default_factory=list)
    broken: set[int] = field(default_factory=set)
    # After so many breaks, the rest of it runs eagerly.
    skipped_from: int = sys.maxsize


@dataclass(frozen=True)
class Position:
    scope: Scope | None = None
    # Within the scope, from the outermost: each call and its instruction.
    calls: tuple[tuple[Visit, int], ...] = ()


@functools.lru_cache(maxsize=1024)
def is_in_loop(code: CodeType, offset: int) -> bool:
    offsets, found = instructions(code)
    for each in found[bisect.bisect_left(offsets, offset) :]:
        if each.opname.startswith("RETURN_"):
            break
        if each.opcode in JUMPS and each.argval <= offset:
            return True
    return False


def is_asserting(frame: FrameType) -> bool:
    """Dynamo makes an operator of `assert tensor`."""
    offsets, found = instructions(frame.f_code)
    start = bisect.bisect_right(offsets, frame.f_lasti)
    following = found[start : start + 2]
    return any("ASSERTION" in f"{each.opname} {each.argrepr}".upper() for each in following)


def is_sized_by_data(name: str, args: Any, kwargs: dict[str, Any]) -> bool:
    if name == "__getitem__":
        indices = args[1] if isinstance(args[1], tuple) else args[1:]
        return any(isinstance(each, torch.Tensor) and each.dtype == torch.bool for each in indices)
    if name == "repeat_interleave":
        counts = kwargs.get("repeats", args[:2][-1] if args else None)
        return isinstance(counts, torch.Tensor) and kwargs.get("output_size") is None
    return name in SIZED_BY_DATA or (name == "where" and len(args) + len(kwargs) == 1)


@dataclass(frozen=True)
class Compilation:
    """How a module as a whole is to be traced."""

    # The `compile` setting, if it is given.
    is_on: bool | None = None
    # Dynamo's context, if `torch.compile` wrapped the module.
    context: Any = None


def is_library(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith((PACKAGE, PYTORCH))


class Compiling:
    def __init__(self, clock: Callable[[], int]) -> None:
        self.clock = clock
        self.is_allowed = True
        # The setting will compile what is only supposed to be.
        self.is_promised = False
        self.is_watching = False
        # The options of the calls that were compiled.
        self.calls: list[Options] = []
        # Code that was told that it is not compiled may do otherwise when it is.
        self.was_asked = False
        self.root: Scope | None = None

    def open(self, frame: FrameType, scope: Scope) -> None:
        frame.f_trace = scope
        self.is_watching |= scope.options is not None

    def begin(self, whole: Compilation) -> None:
        """The calling function is about to call the module."""
        self.is_allowed = whole.is_on is not False
        if not self.is_allowed:
            return
        options = self.options_in_force(whole.context) if whole.context else None
        self.calls += [options] if options else []
        self.root = Scope(options or Options(), is_supposed=not options)
        self.is_promised = bool(whole.is_on)
        self.open(sys._getframe(1), self.root)

    def stack(self) -> tuple[Scope | None, list[FrameType]]:
        """The scope that compiles what is running, and the frames in it from the outermost."""
        scope, count = None, 0
        inside: list[FrameType] = []
        frame: FrameType | None = sys._getframe(1) if self.is_watching else None
        while frame:
            if isinstance(tag := frame.f_trace, Scope):
                if not tag.options or (scope and tag.is_supposed):
                    break
                scope, count = tag, len(inside)  # an outer one takes in the inner
            elif isinstance(tag, Visit) or not is_library(frame):
                inside.append(frame)
            frame = frame.f_back
        return scope, inside[:count][::-1]

    @staticmethod
    def visit_of(frame: FrameType) -> Visit:
        if not isinstance(visit := frame.f_trace, Visit):
            visit = frame.f_trace = Visit()
        return visit

    def position(self) -> Position:
        scope, frames = self.stack()
        return Position(scope, tuple((self.visit_of(each), each.f_lasti) for each in frames))

    def note_break(self, can_resume: bool = True, is_explicit: bool = False) -> None:
        """Each function around it is cut at its call. One that cannot resume there is skipped."""
        scope, frames = self.stack()
        if not scope or (scope.is_supposed and self.was_asked and not is_explicit):
            return
        scope.is_broken = True
        for frame in frames:
            visit = self.visit_of(frame)
            if is_in_loop(frame.f_code, frame.f_lasti) or (frame is frames[-1] and not can_resume):
                visit.skipped_from = min(visit.skipped_from, len(visit.breaks))
            visit.breaks.append(self.clock())
            visit.broken.add(frame.f_lasti)

    def notice(self, name: str, args: Any, kwargs: dict[str, Any]) -> None:
        """For a mode's `__torch_function__` to call."""
        if not self.is_watching:
            return
        caller = sys._getframe(2).f_code.co_filename
        if name in CONDITIONS:
            is_validation = caller.startswith(f"{PYTORCH}distributions")
            if not is_validation and not is_asserting(users_frame()):
                self.note_break()
        elif caller.startswith(PACKAGE):
            return
        elif name in SCALARS:
            self.note_unless_captured("capture_scalar_outputs")
        elif is_sized_by_data(name, args, kwargs):
            self.note_unless_captured("capture_dynamic_output_shape_ops")

    def note_unless_captured(self, switch: str) -> None:
        scope = self.stack()[0]
        is_captured = getattr(sys.modules.get("torch._dynamo.config"), switch, False)
        if scope and scope.options and not (scope.options.needs_one_graph or is_captured):
            self.note_break()

    def options_in_force(self, context: Any) -> Options | None:
        dynamo = torch._dynamo
        is_off = dynamo.config.disable or os.environ.get("TORCH_COMPILE_DISABLE") == "1"
        if is_off or not self.is_allowed or dynamo.eval_frame._stance.stance == "force_eager":
            return None
        options = options_of(context)
        return None if options.backend == "eager" else options

    def enter(self, _: Any, callback: Any) -> None:
        """A wrapper asks what is to compile its function, and is told that nothing is."""
        wrapper = sys._getframe(2)
        if callback is None:
            if wrapper.f_back and wrapper.f_back.f_code.co_filename == f"{PYTORCH}_compile.py":
                wrapper.f_trace = Visit(is_whole=True)  # Dynamo has its own rule for it
            else:
                self.note_break(is_explicit=True)
                self.open(wrapper, Scope(None))
        elif callback and (options := self.options_in_force(wrapper.f_locals["self"])):
            outer = self.stack()[0]
            if not outer or outer.is_supposed:
                self.calls.append(options)
            self.open(wrapper, Scope(options))

    def is_compiling(self, original: Any) -> bool:
        asker = sys._getframe(2)
        while asker.f_back and asker.f_code.co_name in (*QUESTIONS, "wrapper", "diverted"):
            asker = asker.f_back
        scope = None if is_library(asker) else self.stack()[0]
        answer = bool(scope and (self.is_promised or not scope.is_supposed))
        self.was_asked |= bool(scope) and not answer
        return answer or bool(original())

    def report(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        caller = sys._getframe(2)
        while caller.f_back and caller.f_code.co_filename == logging.__file__:
            caller = caller.f_back
        if not is_library(caller):
            self.note_break()
        return original(*args, **kwargs)

    @contextlib.contextmanager
    def patches(self, divert: Any, scopes: list[dict[str, Any]]) -> Iterator[None]:
        """The globals in `scopes` may have imported a function by its name."""
        replacements: list[tuple[Any, str, Callable[..., Any]]] = [
            *((torch.compiler, name, self.is_compiling) for name in QUESTIONS),
            (builtins, "print", self.report),
            (warnings, "warn", self.report),
            (logging.Logger, "isEnabledFor", self.report),
        ]
        if dynamo := sys.modules.get("torch._dynamo"):
            replacements += [
                (dynamo.eval_frame, "_callback_from_stance", self.enter),
                (dynamo, "graph_break", lambda *_, **__: self.note_break(is_explicit=True)),
            ]
        with contextlib.ExitStack() as stack:
            for owner, name, replacement in replacements:
                original = getattr(owner, name)
                diverted = divert(original, replacement)
                stack.enter_context(mock.patch.object(owner, name, diverted))
                for scope in (each for each in scopes if each.get(name) is original):
                    scope[name] = diverted
                    stack.callback(scope.__setitem__, name, original)
            yield
