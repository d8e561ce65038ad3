#!/usr/bin/env python3
"""Hold willfit's prediction against a real PyTorch run of the same scenario.

    oracle.py MODEL [--torch-device cuda] [--trace] [--skip-kernels] [willfit's scenario flags]

The exit status is 0 if the figures agree, 1 if they do not, and 2 if either side cannot run.
"""

import argparse
import json
import os
import subprocess
import sys
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch._functorch.config
from measure import SLACK, Event, Measurement, first_difference, load_exported, measure

WILLFIT = os.environ.get("WILLFIT", str(Path(__file__).parents[2] / "build/bin/willfit"))
# willfit knows the scratch of only a few kernels.
NOT_JUDGED = {"peak_with_scratch_bytes"}
APPROXIMATE = {"peak_bytes", "after_forward_bytes", "prefill_peak_bytes", "decode_peak_bytes"}


class RefusedError(Exception):
    """willfit found an error in the model, or in the command line."""


@dataclass
class Case:
    model: str
    flags: list[str]
    source: str | None = None

    def willfit(self, command: str, *extra: str) -> str:
        words = [WILLFIT, command, self.model, *self.flags, *extra]
        done = subprocess.run(words, input=self.source, capture_output=True, text=True, check=False)
        if done.returncode not in (0, 1, 2):
            raise RuntimeError(f"willfit ended with status {done.returncode}:\n{done.stderr}")
        if done.returncode == 2 or not done.stdout:
            raise RefusedError(done.stderr or done.stdout)
        return done.stdout

    def predict(self) -> dict[str, Any]:
        answer = json.loads(self.willfit("report", "--format", "json", "--depth", "0"))
        if len(answer["scenarios"]) != 1:
            errors = [
                f"{d['message']} [{d['code']}]"
                for d in answer["diagnostics"]
                if d["severity"] == "error"
            ]
            raise RefusedError("\n".join(errors) or "choose one scenario with --scenario")
        scenario: dict[str, Any] = answer["scenarios"][0]
        return scenario

    def predicted_events(self) -> list[Event]:
        events = []
        phase = "forward"
        for line in self.willfit("dump", "--after", "account-memory").splitlines():
            words = line.split(maxsplit=5)
            if words[0] == "phase":
                phase = words[1]
            elif words[0] in ("allocate", "free"):
                size = int(words[2]) if words[0] == "allocate" else -int(words[2])
                events.append(Event(size, phase, words[5], int(words[4])))
        return events

    def measure(self, settings: dict[str, Any], device: str) -> Measurement:
        # An exported model may set the budget, which is global.
        budget = torch._functorch.config.patch(activation_memory_budget=1.0)
        with warnings.catch_warnings(), budget:
            warnings.simplefilter("ignore")
            return measure(load_exported(self.willfit("export")), settings, device)


def misses(predicted: dict[str, Any], measured: Measurement, percent: float) -> list[str]:
    """Counts and output shapes must be equal, resident bytes within the slack."""
    found = []
    for key, truth in measured.figures.items():
        allowed = max(SLACK, truth * percent / 100 if key in APPROXIMATE else 0)
        if key not in NOT_JUDGED and abs(predicted[key] - truth) > allowed * key.endswith("_bytes"):
            found.append(f"{key} is {predicted[key]:,}, but measured {truth:,}")
    sizes = predicted["settings"]
    shapes = [
        tuple(evaluate(size, sizes) for size in output["shape"]) for output in predicted["outputs"]
    ]
    if shapes != [shape for _, shape in measured.outputs]:
        found.append(f"the outputs are {shapes}, but measured {measured.outputs}")
    return found


def evaluate(size: int | str, symbols: dict[str, Any]) -> int:
    if isinstance(size, str):
        return int(eval(size, {"__builtins__": {}}, symbols))
    return size if size >= 0 else -size * int(symbols["batch"])


def describe(event: Event | None) -> str:
    if event is None:
        return "nothing more"
    return f"{event.phase:9} {event.size:+13,} {event.live:14,}  {event.where}"


def print_difference(case: Case, measured: Measurement) -> None:
    difference = first_difference(case.predicted_events(), measured.events)
    if difference is None:
        print("Every event agrees.")
    else:
        print("They first part at:")
        print(f"  predicted {describe(difference[0])}\n  measured  {describe(difference[1])}")


class SkipKernels(argparse.Action):
    def __call__(self, *_: Any) -> None:  # type: ignore[override]
        from inductor import skip_kernel_builds

        skip_kernel_builds()


def offer_skipping_kernels(parser: argparse.ArgumentParser) -> None:
    about = "under `compile`, do not build Inductor's CPU kernels, which allocate nothing"
    parser.add_argument("--skip-kernels", action=SkipKernels, nargs=0, help=about)


def main() -> int:
    parser = argparse.ArgumentParser(usage=__doc__, allow_abbrev=False)
    parser.add_argument("model")
    parser.add_argument("--torch-device", default="cpu", help="where PyTorch runs: cpu or cuda")
    parser.add_argument("--within", type=float, default=0, help="the error allowed, in percent")
    parser.add_argument("--trace", action="store_true", help="print every event of both sides")
    offer_skipping_kernels(parser)
    options, flags = parser.parse_known_args()
    if not any(flag.startswith("--runtime") for flag in flags):
        flags += ["--runtime", options.torch_device.partition(":")[0]]
    case = Case(options.model, flags, sys.stdin.read() if options.model == "-" else None)
    try:
        predicted = case.predict()
        measured = case.measure(predicted["settings"], options.torch_device)
    except RefusedError as error:
        print(str(error).rstrip(), file=sys.stderr)
        return 2
    except (RuntimeError, ValueError, AssertionError) as error:
        print(f"PyTorch could not run the scenario: {error}", file=sys.stderr)
        return 2
    if options.trace:
        for title, events in (
            ("predicted", case.predicted_events()),
            ("measured", measured.events),
        ):
            print(title, *map(describe, events), sep="\n  ")
    print(f"{'':24}{'predicted':>17}{'measured':>17}{'difference':>14}")
    for key, truth in measured.figures.items():
        print(f"{key:24}{predicted[key]:17,}{truth:17,}{predicted[key] - truth:+14,}")
    print_difference(case, measured)
    found = misses(predicted, measured, options.within)
    print(*found, sep="\n", end="\n" * bool(found))
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
