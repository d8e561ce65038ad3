#!/usr/bin/env python3
"""A differential test: seeded random models and settings, in willfit and in real PyTorch.

    fuzz.py [--seed N] [--count N] [--within PERCENT] [--require PERCENT] [--events]
            [--keep DIR] [--record FILE] [--compile [--skip-kernels]] [--formats]

Model N depends on its number alone, so `--seed N --count 1` runs it again.
"""

import argparse
import json
import math
import random
import re
import shlex
import statistics
import sys
from pathlib import Path

import stages
import torch
from oracle import (
    NOT_JUDGED,
    Case,
    RefusedError,
    evaluate,
    first_difference,
    misses,
    offer_skipping_kernels,
    print_difference,
)

INPUTS = [
    "f32[-1, 96]",
    "f32[-1, 24, 32]",
    "f32[-1, 16, 20]",
    "f32[-1, 4, 16, 16]",
    "f32[-1, 8, 12, 14]",
    "f32[-1, 2, 6, 8, 8]",
    "i64[-1, 24]",
]
IMAGES = ["f32[-1, 4, 16, 16]", "f32[-1, 8, 12, 14]", "f32[-1, 1, 24, 20]"]
CHANNELS_LAST = ["--memory-format", "channels_last"]
LARGEST_TENSOR = 200_000
# A choice has no space inside its braces, which tells it from a block.
CHOICE = re.compile(r"\{(?! )([^{}]*)\}")


def expand(rng: random.Random, text: str, unique: int = 0) -> str:
    text = CHOICE.sub(lambda match: rng.choice(match[1].split("|")), text)
    text = re.sub("FORM", lambda _: rng.choice(["foreach=True", "fused=True"]), text)
    text = re.sub(r"\$n", lambda _: str(rng.choice([4, 8, 12, 16, 24, 40])), text)
    return text.replace("$i", str(unique))


class RandomModel:
    """A root that calls blocks in turn, each a few random steps."""

    def __init__(self, rng: random.Random, batch: int, is_image: bool) -> None:
        self.rng = rng
        self.batch = batch
        self.input = rng.choice(IMAGES if is_image else INPUTS)
        self.flags = ["--batch", str(batch), *CHANNELS_LAST * is_image]
        self.blocks: list[list[str]] = []
        self.calls: list[str] = []
        self.rank = self.output_rank() or 0

    def source(self) -> str:
        lines = []
        for index, steps in enumerate(self.blocks):
            lines += [f"model Block{index} {{", "  input x", *(f"  {s}" for s in steps)]
            lines += ["  output x", "}"]
        start = "x |> Embedding(50, 16)" if self.input.startswith("i64") else "x * scale"
        lines += ["model Root {", f"  input x: {self.input}"]
        lines += ["  param scale: [1]"] * ("scale" in start) + [f"  x = {start}"]
        return "\n".join([*lines, *(f"  {call}" for call in self.calls), "  output x", "}", ""])

    def output_rank(self) -> int | None:
        """None if the model does not fit together, or has grown too large to run quickly."""
        try:
            report = Case("-", self.flags, self.source()).predict()
        except RefusedError:
            return None
        shape = [evaluate(size, {"batch": self.batch}) for size in report["outputs"][0]["shape"]]
        fits = 0 < math.prod(shape) < LARGEST_TENSOR and report["parameters"] < 10 * LARGEST_TENSOR
        return len(shape) if fits and len(shape) in stages.BY_RANK else None

    def add_block(self, length: int) -> None:
        steps: list[str] = []
        self.calls.append(f"x = x |> Block{len(self.blocks)}()")
        self.blocks.append(steps)
        for _ in range(length):
            pool = self.rng.choice([stages.ANY_RANK, stages.BY_RANK[self.rank]])
            steps.append(expand(self.rng, self.rng.choice(pool), len(steps)))
            if rank := self.output_rank():
                self.rank = rank
            else:
                steps.pop()


def random_case(number: int, has_formats: bool = False) -> Case:
    """With `has_formats`, of channels-last images, and often with a gradient scaler."""
    rng = random.Random(number)
    batch = rng.choice([1, 2, 3, 4, 8])
    model = RandomModel(rng, batch, has_formats)
    for _ in range(rng.randint(1, 3)):
        model.add_block(rng.randint(1, 4))
    flags = ["--runtime", "cpu", *model.flags]
    flags += rng.choice(
        [[], [], [], ["--autocast", "bf16"], ["--dtype", "bf16"], ["--dtype", "f64"]]
    )
    if rng.random() < 0.25:
        return Case("-", flags, model.source())
    flags += ["--optimizer", expand(rng, rng.choice(stages.OPTIMIZERS))]
    flags += ["--loss", expand(rng, rng.choice(stages.LOSSES))]
    block = f"Block{rng.randrange(len(model.blocks))}"
    for option in (
        ["--accumulate", rng.choice(["2", "3"])],
        ["--zero-grad", rng.choice(["before_backward", "never"])],
        ["--keep-output", rng.choice(["step", "loop"])],
        ["--checkpoint", block],
        ["--checkpoint", "block*"],
        ["--freeze", rng.choice([block, "*.*.weight"])],
        ["--ema", "0.999"],
        ["--clip-grad-norm", "1.0"],
    ):
        flags += option * (rng.random() < 0.15)
    flags += ["--grad-scaler"] * (has_formats and rng.random() < 0.6)
    return Case("-", flags, model.source())


def compiled_case(number: int, has_formats: bool = False) -> Case:
    """The same model at a larger batch, where the activations set the peak."""
    case = random_case(number, has_formats)
    rng = random.Random(f"compiled {number}")
    at = case.flags.index("--batch") + 1
    case.flags[at] = str(int(case.flags[at]) * (128 if INPUTS[0] in str(case.source) else 16))
    budgets = [f"activation_memory_budget={budget}" for budget in (0.0, 0.3, 0.6)]
    arguments = [rng.choice(budgets)] * ("--loss" in case.flags and rng.random() < 0.15)
    arguments += ["layers=['block*']"] * (rng.random() < 0.1)
    case.flags += ["--compile", f"Compile({', '.join(arguments)})"]
    return case


def needs_another_processor(case: Case) -> bool:
    """willfit assumes that oneDNN runs a `bf16` LSTM, which it does only with AVX-512."""
    is_affected = "LSTM(" in (case.source or "") and "bf16" in case.flags
    return is_affected and not torch.ops.mkldnn._is_mkldnn_bf16_supported()


def broke_in_checkpoint() -> bool:
    """Dynamo gives up on a checkpoint that holds the exported file's hooks, or its `.eval()`.

    That is a graph break of the export's making, and the report assumes none.
    """
    reasons = torch._dynamo.utils.counters["graph_break"]
    return any("Mutating a variable not in the current scope" in reason for reason in reasons)


def record(listing: Path, name: str, case: Case, figures: dict[str, int]) -> None:
    """Adds a case to a list of those in test/EndToEnd/Measured, a line each."""
    cases = json.loads(listing.read_text()) if listing.exists() else []
    measured = {key: value for key, value in figures.items() if key not in NOT_JUDGED}
    entry = {"id": name, "source": case.source, "flags": case.flags, "measured": measured}
    lines = [json.dumps(each) for each in [*(c for c in cases if c["id"] != name), entry]]
    listing.write_text("[\n" + ",\n".join(lines) + "\n]\n")


def main() -> int:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="the number of the first model")
    parser.add_argument("--count", type=int, default=50, help="how many models to compare")
    parser.add_argument("--within", type=float, default=1, help="the error allowed, in percent")
    parser.add_argument("--require", type=float, default=100, help="the share that must hold")
    parser.add_argument("--events", action="store_true", help="show any event that differs")
    parser.add_argument("--keep", type=Path, help="write the models that miss to this folder")
    parser.add_argument("--record", type=Path, help="add the measured figures to this JSON list")
    parser.add_argument("--compile", action="store_true", help="run each under torch.compile")
    parser.add_argument("--formats", action="store_true", help="channels-last, and a scaler")
    offer_skipping_kernels(parser)
    options = parser.parse_args()
    torch.set_num_threads(1)
    errors: list[float] = []
    held = refused = failed = 0
    number = options.seed - 1
    while len(errors) < options.count:
        number += 1
        case = (compiled_case if options.compile else random_case)(number, options.formats)
        if needs_another_processor(case):
            print(f"{number}: skipped, as this processor has no bf16 LSTM kernel")
            continue
        try:
            predicted = case.predict()
            measured = case.measure(predicted["settings"], "cpu")
        except RefusedError as error:
            refused += 1
            if options.events:
                print(f"{number}: willfit refuses: {str(error).splitlines()[0]}")
            continue
        except (RuntimeError, ValueError, IndexError, AssertionError) as error:
            failed += 1
            print(f"{number}: PyTorch refuses: {str(error).splitlines()[0][:160]}")
            found = []
        else:
            if options.compile and broke_in_checkpoint():
                print(f"{number}: skipped, as its export breaks the graph")
                continue
            found = misses(predicted, measured, options.within)
            truth = measured.figures["peak_bytes"]
            errors.append(100 * abs(predicted["peak_bytes"] - truth) / truth)
            held += not found
            if options.record:
                record(options.record, f"random {number}", case, measured.figures)
            differs = options.events and first_difference(case.predicted_events(), measured.events)
            if not found and not differs:
                continue
            print(f"{number}: {'; '.join(found) or 'the figures hold'}")
            print_difference(case, measured)
        if options.keep:
            options.keep.mkdir(parents=True, exist_ok=True)
            header = f"# {shlex.join(case.flags)}\n"
            (options.keep / f"{number}.wf").write_text(header + (case.source or ""))
    print(
        f"{held}/{len(errors)} hold within {options.within:g}%;"
        f" {errors.count(0)} peaks are exact to the byte;"
        f" error median {statistics.median(errors):.2f}%, worst {max(errors):.2f}%"
    )
    print(f"Not compared: {refused} that willfit refuses, {failed} that only PyTorch refuses")
    return 0 if 100 * held >= options.require * len(errors) else 1


if __name__ == "__main__":
    sys.exit(main())
