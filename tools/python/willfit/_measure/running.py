"""One run of a plan, on the CPU or the GPU. Running out of memory is one of its outcomes."""

import contextlib
import dataclasses
import importlib.util
import json
import sys
from pathlib import Path
from typing import Any

import torch

from .._errors import WillfitError
from .events import Event, Measurement, first_difference
from .exported import load_exported, sparing
from .gpu import Gpu
from .host import limit_memory, shortage_in
from .steps import Generation, Loop, loop_of

Json = dict[str, Any]


def require_packages(*packages: str) -> None:
    for package in packages:
        if not importlib.util.find_spec(package):
            raise WillfitError(
                f"this scenario needs `{package}`, which `{sys.executable}` lacks; install it, or "
                "name another Python in WILLFIT_PYTHON"
            )


def difference_of(plan: Json, measured: list[Event]) -> Json | None:
    """A predicted event is given by its index in the plan."""
    predicted = [
        Event(size, phase, str(i), live) for i, (size, phase, live) in enumerate(plan["events"])
    ]
    # willfit follows only some of the steps of decoding.
    ours, theirs = ([e for e in side if e.phase != "decode"] for side in (predicted, measured))
    pair = first_difference(ours, theirs)
    return pair and {
        "predicted": int(pair[0].where) if pair[0] else None,
        "measured": dataclasses.asdict(pair[1]) if pair[1] else None,
    }


class Run:
    def __init__(self, folder: Path, plan: Json) -> None:
        self.folder = folder
        self.plan = plan
        self.loop: Loop | None = None
        self.figures: dict[str, int] = {}

    def prepare(self) -> Loop:
        plan, device = self.plan, self.plan["device"]
        torch.manual_seed(0)
        torch.backends.cudnn.benchmark = bool(plan["settings"].get("cudnn_benchmark"))
        if (config := self.folder / "config.json").exists():
            require_packages("transformers", *["peft"] * bool(plan["settings"]["lora"]))
            from .configs import loop_of_config

            self.loop = loop_of_config(json.loads(config.read_text("utf-8")), plan, device)
        else:
            exported = load_exported((self.folder / "exported.py").read_text("utf-8"))
            exported.make_model = sparing(exported.make_model, plan["parameter_bytes"], device)
            self.loop = loop_of(exported, plan["settings"], device)
        return self.loop

    def on_cpu(self) -> Measurement:
        limit_memory(self.plan["limit_bytes"])
        loop = self.prepare()
        if self.plan["settings"].get("compile"):
            loop.compile()
        return loop.measure()

    def settle(self, gpu: Gpu) -> Loop:
        gpu.hold_to(self.plan["limit_bytes"])
        loop = self.prepare()
        for _ in range(loop.runs_to_settle):
            gpu.hold_to(self.plan["limit_bytes"])
            loop.run()
            torch.cuda.synchronize()
        return loop

    def on_gpu(self) -> Measurement | None:
        gpu = Gpu(self.plan["free_bytes"])
        if self.plan["saves_snapshot"]:
            gpu.start_snapshot()
        try:
            loop = self.settle(gpu)
        finally:
            if self.plan["saves_snapshot"]:
                gpu.save_snapshot(self.folder / "snapshot")
            # After an error of CUDA's own, it may answer nothing more.
            with contextlib.suppress(RuntimeError):
                self.figures = gpu.figures()
        if not self.plan["follows_events"]:
            return None
        loop.forget()
        torch.cuda.set_per_process_memory_fraction(1.0)
        torch.cuda.empty_cache()
        try:
            return loop.measure()
        except Exception as error:
            if not shortage_in(error):
                raise
            return None  # the run has fitted, though not again under the profiler

    def result(self) -> Json:
        try:
            measured = self.on_cpu() if self.plan["device"] == "cpu" else self.on_gpu()
        except Exception as error:
            if not (shortage := shortage_in(error)):
                raise
            phase = self.loop.phase if self.loop else "setup"
            found = {"memory": shortage[0], "message": shortage[1], "phase": phase}
            return {"figures": self.figures, "shortage": found}
        if measured is None:
            return {"figures": self.figures}
        if isinstance(self.loop, Generation):
            self.figures |= self.loop.weight_figures()
        if not self.plan["follows_events"]:
            return {"figures": measured.figures}
        return {
            "figures": self.figures | measured.figures,
            "difference": difference_of(self.plan, measured.events),
        }
