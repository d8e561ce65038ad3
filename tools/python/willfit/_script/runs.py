"""One run of the script, in a process of its own, so that each starts afresh."""

import builtins
import contextlib
import linecache
import os
import pickle
import random
import re
import signal
import sys
import tempfile
import traceback
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any, NoReturn

import torch

from .._errors import TraceError
from .._torch import formats
from .._torch.graph import Form, Value, walk
from .._torch.loops import MustUnroll
from .._torch.source import selectors
from . import cuda, data
from .control import Control
from .files import Overlay
from .instrument import CONTROL, compile_instrumented
from .layers import Layers
from .libraries import Libraries
from .places import Places, is_users
from .recorder import ScriptRecorder
from .request import PATIENCE, Lessons, Request
from .step import step_text
from .tracer import ScriptTracer
from .training import BENCHMARK

MOST_ATTEMPTS = 12
SHOWN_OUTPUT = 6
LOG = "WILLFIT_SCRIPT_LOG"


@dataclass
class Run:
    text: str
    notes: list[str]
    doubts: list[str]
    host_bytes: int
    checkpointed: list[str]
    # The two sides of each comparison of sizes, by its place and its operator.
    guards: dict[tuple[str, str], tuple[int, int]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    # Lines for the scenario.
    settings: list[str] = field(default_factory=list)


def last_user_line(stack: traceback.StackSummary) -> str:
    for frame in reversed(stack):
        if is_users(frame.filename) and frame.lineno:
            line = linecache.getline(frame.filename, frame.lineno).strip()
            return f"\n  at {os.path.relpath(frame.filename)}:{frame.lineno}: {line}"
    return ""


def explain(error: BaseException) -> str:
    if isinstance(error, SystemExit):
        is_status = isinstance(error.code, int)
        message = f"it exited with status {error.code}" if is_status else f"it exited: {error.code}"
    else:
        kind = "" if isinstance(error, TraceError) else f"{type(error).__name__}: "
        message = kind + str(error).strip()
    return message + last_user_line(traceback.extract_tb(error.__traceback__))


class Child:
    def __init__(self, request: Request, sizes: dict[str, int], lessons: Lessons, folder: str):
        self.request = request
        self.sizes = sizes
        self.lessons = lessons
        self.folder = folder
        self.recorder = ScriptRecorder(Layers(lessons.opened, sizes), Places(request.home))
        self.recorder.unrolled = lessons.unrolled
        self.control = Control(self.recorder, lessons, sizes, lambda: self.leave(lessons))
        self.tracer = ScriptTracer(self.control)
        self.effects = 0

    def leave(self, outcome: Run | Lessons | str) -> NoReturn:
        Path(self.folder, "outcome").write_bytes(pickle.dumps(outcome))
        sys.stderr.flush()
        os._exit(0)

    def prepare(self) -> None:
        output = os.open(os.path.join(self.folder, "output"), os.O_WRONLY | os.O_CREAT)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(output, 1)
        os.dup2(output, 2)
        random.seed(0)
        torch.manual_seed(0)
        if numpy := sys.modules.get("numpy"):
            numpy.random.seed(0)
        overlay = Overlay(self.folder)
        overlay.install()
        cuda.pretend(self.recorder)
        data.install(self.tracer, overlay)
        Libraries(self.tracer, overlay).install()
        setattr(builtins, CONTROL, self.control)
        sys.argv = [self.request.script, *self.request.arguments_at(self.sizes)]
        sys.path.insert(0, os.path.dirname(os.path.realpath(self.request.path)))
        signal.signal(signal.SIGALRM, self.check_progress)
        signal.setitimer(signal.ITIMER_REAL, self.request.patience, self.request.patience)
        self.tracer.install()

    def check_progress(self, _: int, frame: FrameType | None) -> None:
        if self.effects == self.recorder.effects:
            message = f"it did nothing on the GPU for {self.request.patience:g} seconds"
            hint = f"\n  if it needs longer, set {PATIENCE} to more"
            self.leave(message + last_user_line(traceback.extract_stack(frame)) + hint)
        self.effects = self.recorder.effects

    def run(self) -> NoReturn:
        path = self.request.path
        main = sys.modules["__main__"] = ModuleType("__main__")
        main.__file__ = path
        failure: BaseException | None = None
        try:
            code = compile_instrumented(Path(path).read_bytes(), path, self.control.sites)
            self.prepare()
            exec(code, vars(main))
        except SystemExit as error:
            failure = error if error.code else None
        except BaseException as error:
            failure = error
        signal.setitimer(signal.ITIMER_REAL, 0)
        if failure and os.environ.get(LOG):
            traceback.print_exception(failure)
        self.recorder.watchers.clear()
        with torch._C.DisableTorchFunction():
            self.leave(self.outcome(failure))

    def lesson_from_failure(self) -> bool:
        """Whether the steering may be at fault, and can be changed."""
        control, lessons = self.control, self.lessons
        place, calls = control.last_answer
        if place not in lessons.flipped and calls == self.recorder.layer_calls:
            lessons.flipped.add(place)
        elif self.recorder.loops:
            lessons.unrolled.add(self.recorder.loops[-1])
        elif control.forced:
            lessons.unforced.add(control.forced[-1])
        else:
            return False
        return True

    def outcome(self, failure: BaseException | None) -> Run | Lessons | str:
        recorder, warnings = self.recorder, []
        if (failure or not recorder.backwards) and self.lesson_from_failure():
            return self.lessons
        if failure:
            # What follows the loops may need the real results, or all of them.
            is_late = recorder.backwards > 1 and any(each.trains for each in self.control.finished)
            is_late &= any(each.is_cut for each in self.control.finished)
            if not is_late or not recorder.is_at_step or self.is_unfinished():
                return explain(failure) + self.output() * isinstance(failure, SystemExit)
            place = last_user_line(traceback.extract_tb(failure.__traceback__)).split(": ")[0]
            recorder.doubt(f"the script failed {place.strip()}, and what follows is not counted")
            warnings.append(f"the script failed after it had trained: {explain(failure)}")
        if not recorder.backwards:
            return "it never trains: it ended without a call of `backward`" + self.output()
        if recorder.has_optimizer and not recorder.updates:
            recorder.doubt("no optimizer was seen to take a step")
        guards = self.guards()
        self.read_memory_format()
        try:
            text, setting = step_text(self.tracer, [each for each in self.sizes if each != "batch"])
        except MustUnroll as loop:
            self.lessons.unrolled.add(loop.site)
            return self.lessons
        findings = list(recorder.notes), list(recorder.doubts), self.tracer.host.most_bytes
        settings = [f"compile = {setting}"] * bool(setting) + list(recorder.settings)
        if BENCHMARK in settings and not re.search(r"[Cc]onv\w*[123]d\(", text):
            settings.remove(BENCHMARK)
        return Run(text, *findings, selectors(self.tracer.checkpointed), guards, warnings, settings)

    def read_memory_format(self) -> None:
        modules = (node.module for node in self.tracer.layers.nodes.values())
        weights = (each for module in modules for each in module.parameters(recurse=False))
        is_channels_last, missed = formats.format_of(weights)
        if is_channels_last:
            self.recorder.settings[formats.SETTING] = None
        if missed:
            self.recorder.doubt(missed)

    def is_unfinished(self) -> bool:
        """Whether the failure came from inside a model."""
        calls = (each.callee for _, each in walk(self.recorder.root) if each.callee)
        return any(not each.outputs for each in calls)

    def guards(self) -> dict[tuple[str, str], tuple[int, int]]:
        found = dict(self.control.guards)
        for frame, statement in walk(self.recorder.root):
            if statement.form is Form.GUARD and frame.parent and statement.place:
                a, b = (each.seen if isinstance(each, Value) else each for each in statement.args)
                if type(a) is type(b) is int and min(a, b) > 1:
                    found.setdefault((statement.place, statement.name), (a, b))
        return found

    def output(self) -> str:
        sys.stderr.flush()
        return last_output(self.folder)


def last_output(folder: str) -> str:
    with contextlib.suppress(FileNotFoundError):
        lines = Path(folder, "output").read_text(errors="replace").strip().splitlines()
        return "".join(f"\n  | {each}" for each in lines[-SHOWN_OUTPUT:])
    return ""


def attempt(request: Request, sizes: dict[str, int], lessons: Lessons) -> Any:
    with tempfile.TemporaryDirectory(dir=request.folder, ignore_cleanup_errors=True) as folder:
        if not (process := os.fork()):
            try:
                os.setpgid(0, 0)
                Child(request, sizes, lessons, folder).run()
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)
        try:
            status = os.waitstatus_to_exitcode(os.waitpid(process, 0)[1])
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process, signal.SIGKILL)  # and whatever it started
        if os.environ.get(LOG):
            print(Path(folder, "output").read_text(errors="replace"), file=sys.stderr)
        if not (outcome := Path(folder, "outcome")).exists():
            return f"it ended early (status {status})" + last_output(folder)
        return pickle.loads(outcome.read_bytes())


def run_script(request: Request, sizes: dict[str, int], lessons: Lessons) -> Run:
    """Adds to the lessons what it learns on the way."""
    for _ in range(MOST_ATTEMPTS):
        outcome = attempt(request, sizes, lessons)
        if isinstance(outcome, Run):
            return outcome
        if isinstance(outcome, str):
            raise TraceError(outcome)
        vars(lessons).update(vars(outcome))
    raise TraceError(f"it could not be followed in {MOST_ATTEMPTS} attempts")
