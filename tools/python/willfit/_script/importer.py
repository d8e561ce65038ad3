"""From a script and its arguments to the text of a model file."""

import ast
import contextlib
import importlib
import os
import re
import shlex
import sys
from collections.abc import Callable
from pathlib import Path

import torch

from .._errors import TraceError
from .._torch.text import RESERVED, STATEMENT_WORDS, quoted
from .._torch.vocabulary import vocabulary
from .fitting import Fitter, Points, skeleton
from .request import Lessons, Request
from .runs import Run, run_script
from .step import FINDINGS

# These take seconds to import, which all runs can share.
SLOW_IMPORTS = ("torchvision", "lightning", "pytorch_lightning", "transformers", "timm")
# Two sizes show that a number is proportional, and a third what else it is.
MOST_SAMPLES = 2
PLACE = re.compile(r"# (at .*)")


def import_libraries(path: str) -> None:
    source = Path(path).read_bytes()
    try:
        statements = ast.parse(source, path).body
    except (SyntaxError, ValueError) as error:
        raise TraceError(f"it is not Python: {error}") from None
    importlib.import_module("torch._dynamo")
    if b"environ" in source:  # it may configure them first
        return
    for each in statements:
        if isinstance(each, (ast.Import, ast.ImportFrom)):
            name = (getattr(each, "module", None) or each.names[0].name).partition(".")[0]
            beside = os.path.join(os.path.dirname(path), name)
            if name in SLOW_IMPORTS and not any(map(os.path.exists, (beside, f"{beside}.py"))):
                with contextlib.suppress(Exception):  # the run reports it
                    exec(compile(ast.Module([each], []), path, "exec"), {})


def other_sizes(name: str, size: int) -> list[int]:
    """Multiples keep what divided it."""
    halves = [size * 3 // 2, size * 5 // 2] if name == "batch" and size % 4 == 0 else []
    smaller = [size // 2] if size % 2 == 0 and size > 2 else []
    return [*halves, 2 * size, 3 * size, *smaller]


class Importer:
    def __init__(self, request: Request) -> None:
        self.request = request
        self.sizes = request.sizes
        self.lessons = Lessons()
        self.first = run_script(request, self.sizes, self.lessons)
        self.samples: dict[str, dict[int, Run]] = {name: {} for name in self.sizes}
        # Why a symbol is held to its size.
        self.pinned: dict[str, str] = {}

    def texts(self) -> dict[str, dict[int, str]]:
        return {n: {size: x.text for size, x in runs.items()} for n, runs in self.samples.items()}

    def sample(self, name: str) -> None:
        found, reason, unlike = self.samples[name], "", 0
        for size in other_sizes(name, self.sizes[name]):
            try:
                run = run_script(self.request, self.sizes | {name: size}, self.lessons)
            except TraceError as error:
                reason = reason or f"at {name} = {size}, {error}"
                continue
            if skeleton(run.text) != skeleton(self.first.text):
                reason = f"it runs other operators at {name} = {size}"
                if found or (unlike := unlike + 1) == MOST_SAMPLES:
                    break
                continue
            found[size] = run
            fitter = Fitter(self.sizes)
            fitter.fit(self.first.text, {name: self.texts()[name]})
            if not fitter.misfits or len(found) == MOST_SAMPLES:
                break
        if not found:
            self.pinned[name] = reason
        elif reason.startswith("it runs"):
            self.first.doubts.append(reason)

    def points(self, read: Callable[[Run], int]) -> Points:
        return {n: {size: read(x) for size, x in runs.items()} for n, runs in self.samples.items()}

    def condition(self, key: tuple[str, str], fitter: Fitter) -> str | None:
        """Code that branches on a size was followed one way only."""

        def side(n: int) -> str | None:
            return fitter.exact(self.first.guards[key][n], self.points(lambda x: x.guards[key][n]))

        if not all(key in each.guards for each in self.runs()):
            return None
        left, right = side(0), side(1)
        if not left or not right or left.isdecimal() == right.isdecimal():
            return None
        doubt = quoted(f"the comparison of sizes at {key[0]} was traced the other way")
        return f"if not {left} {key[1]} {right} {{\ndoubt({doubt})\n}}"

    def runs(self) -> list[Run]:
        return [self.first, *(each for found in self.samples.values() for each in found.values())]

    def write(self) -> tuple[str, list[str]]:
        first, fitter = self.first, Fitter(self.sizes)
        text = fitter.fit(first.text, self.texts())
        runs = self.runs()
        doubts = dict.fromkeys(each for run in runs for each in run.doubts)
        if fitter.misfits:
            place = next(filter(None, map(PLACE.search, fitter.misfits)), None)
            doubts[f"a size {place[1] if place else 'in a model'} may depend on data"] = None
        notes = dict.fromkeys(each for run in runs for each in run.notes)
        warnings, lines = list(first.warnings), []
        for name, reason in self.pinned.items():
            limit = f"the script could be traced for one size of `{name}` only"
            warnings.append(
                f"{limit}, {self.sizes[name]}; state another as `{{{name}=N}}`: {reason}"
            )
            lines.append(f"require {name} == {self.sizes[name]}, {quoted(limit)}")
        settings = [f"batch = {self.sizes['batch']}"] if "batch" in self.pinned else []
        if not re.search(r"\bbatch\b", text) and "batch" not in self.pinned:
            reason = (
                "no size follows `{batch}`" if "batch" in self.sizes else "no argument is `{batch}`"
            )
            warnings.append(f"{reason}, so the step has the script's own batch, and no other")
            lines.append('require batch == 1, "the step has the script\'s own batch, and no other"')
        lines += [f"note({quoted(each)})" for each in notes]
        lines += [f"doubt({quoted(each)})" for each in doubts]
        lines += filter(None, (self.condition(key, fitter) for key in first.guards))
        if size := fitter.line_through(first.host_bytes, self.points(lambda run: run.host_bytes)):
            lines.append("# What stays on the host takes none of a GPU's memory.")
            lines.append(
                f"host_data = None if torch.empty(0).is_cuda else torch.empty({size}, dtype=u8)"
            )
        text = text.replace(f"{FINDINGS}\n", "".join(f"{each}\n" for each in lines))
        if first.checkpointed:
            settings.append(f"checkpoint = [{', '.join(map(quoted, first.checkpointed))}]")
        settings += first.settings
        scenario = ["\n".join(["scenario traced {", *settings, "}"])] if settings else []
        return "\n\n".join([self.preamble(), text, *scenario]) + "\n", warnings

    def preamble(self) -> str:
        command = shlex.join([os.path.basename(self.request.script), *self.request.arguments])
        shown = "".join(each if each.isprintable() else " " for each in command)
        dims = [f"dim {name} = {size}" for name, size in self.sizes.items() if name != "batch"]
        version = torch.__version__.split("+")[0]
        return "\n".join([f"# Traced with PyTorch {version} from: {shown}", *dims])


def import_script(request: Request) -> tuple[str, list[str]]:
    for name in request.sizes.keys() & (RESERVED | STATEMENT_WORDS) - {"batch"}:
        raise TraceError(f"`{name}` cannot name a dim")
    sys.argv[:] = [request.script]
    vocabulary()
    import_libraries(request.path)
    importer = Importer(request)
    for name in request.sizes:
        importer.sample(name)
    return importer.write()
