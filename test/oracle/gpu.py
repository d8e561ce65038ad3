#!/usr/bin/env python3
"""Holds the `cuda` runtime against a GPU, which may be on another machine.

    gpu.py plan GROUP > JOBS                      # here; the groups are in gpu_cases.py
    gpu_record.py JOBS -o RESULTS                 # there
    gpu.py compare JOBS RESULTS [--only REGEX]    # here; the status is 1 if a bound was broken

Both take `--device` and `--torch-version`, which name the card and the PyTorch there.
"""

import argparse
import bisect
import json
import lzma
import os
import re
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gpu_cases import GROUPS
from gpu_convolutions import scenario_of
from oracle import Case, Event, RefusedError, describe, first_difference

Json = dict[str, Any]
MIB = 1 << 20
PERCENTS_OF_TOP = (68, 74, 79, 83, 87, 90, 93, 96, 99)
# What a ceiling has beside the allocator, on a card of one's own: the driver's share and a context.
DRIVER_MIB, CONTEXT_MIB = 450, 1024
ROOMY_MIB = 1 << 20


class Bench:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.errors: dict[str, list[float]] = {}

    def case_of(self, job: Json, device: str = "") -> Case:
        flags = [*job["flags"], "--device", device or self.options.device]
        flags += ["--torch-version", self.options.torch_version] * ("--torch-version" not in flags)
        return Case(job.get("file", "-"), flags, job.get("source"))

    def spread(self, job: Json) -> list[Json]:
        """A job that `fills` becomes several, up to the largest batch whose tensors have room."""

        def at(batch: int) -> Json:
            flags = [*job["flags"], "--batch", str(batch)]
            return job | {"id": f"{job['id']} --batch {batch}", "flags": flags}

        def peak_at(batch: int) -> int:
            return int(self.case_of(at(batch)).predict()["peak_bytes"])

        if not job.get("fills"):
            return [job]
        top = bisect.bisect(range(2, 8192), job["room_mib"] * MIB, key=peak_at) + 1
        return [at(top * percent // 100) for percent in PERCENTS_OF_TOP]

    def planned(self, job: Json) -> Json:
        if "convolution" in job:
            return job
        case = self.case_of(job)
        ours = case.predict()
        job = job | {"settings": ours["settings"], "need_mib": ours["device"]["upper_bytes"] // MIB}
        if job.get("source", "").startswith("{"):
            return job | {"config": json.loads(job["source"])}
        return job | {"exported": case.willfit("export")}

    def plan(self) -> int:
        jobs = (each for given in GROUPS[self.options.group]() for each in self.spread(given))
        for job in {each["id"]: each for each in jobs}.values():
            try:
                print(json.dumps(self.planned(job)))
            except RefusedError as error:
                print(f"{job['id']}: {str(error).splitlines()[0]}", file=sys.stderr)
        return 0

    def judge_in(self, job: Json, room_mib: int) -> Json:
        """On a card whose ceiling leaves the allocator just this room."""
        with tempfile.NamedTemporaryFile("w", suffix=".csv") as cards:
            size = room_mib + DRIVER_MIB + CONTEXT_MIB
            print(f"limited, {size}, {self.options.capability}", file=cards, flush=True)
            os.environ["WILLFIT_DEVICES"] = cards.name
            try:
                return dict(self.case_of(job, "limited").predict()["device"])
            finally:
                del os.environ["WILLFIT_DEVICES"]

    def faults_of_convolution(self, job: Json, measured: Json) -> Iterator[str]:
        # Without TF32, it stands for a card that has no tensor cores for f32.
        device = "" if job["convolution"]["tf32"] else "t4"
        call = scenario_of(job["convolution"])
        tensors, most = sum(measured["tensors"]), max(measured["workspaces"])
        usual, largest = (
            self.case_of(call | {"flags": call["flags"] + trial}, device).predict()["device"]
            for trial in ([], ["--cudnn-benchmark"])
        )
        self.note("a convolution with its workspace", usual["allocated_bytes"], tensors + most)
        if tensors + most > largest["allocated_bytes"]:
            yield f"takes {most / tensors:.2f} copies: {job['convolution']}"

    def faults_of_scenario(self, job: Json, result: Json) -> Iterator[str]:
        measured = result["measured"]
        case = self.case_of(job)
        ours = case.predict()
        ours |= ours["device"]
        for key in ("peak_bytes", "allocated_bytes", "reserved_bytes"):
            if key in measured:
                self.note(key, ours[key], measured[key])
        if events := [Event(*each) for each in result.get("events", []) if not each[-1]]:
            pair = first_difference(
                *([e for e in s if e.phase != "decode"] for s in (case.predicted_events(), events))
            )
            if pair:
                print(
                    f"{job['id']}\n  predicted {describe(pair[0])}\n  measured  {describe(pair[1])}"
                )
        room = self.judge_in(job, ROOMY_MIB)["upper_bytes"] - (DRIVER_MIB + CONTEXT_MIB) * MIB
        if measured["reserved_bytes"] > room:
            yield "reserves more than the ceiling has for that"
        if (measured.get("context_bytes") or 0) > CONTEXT_MIB * MIB:
            yield "has a larger context than the ceiling"
        if ours["peak_bytes"] > measured["reserved_bytes"] and not ours["settings"]["compile"]:
            yield "reserves less than the floor has for that"

    def faults_of(self, job: Json, result: Json) -> Iterator[str]:
        if "error" in result or ("room_mib" not in job and result["refusals"]):
            why = result.get("error", "the card was full").strip().splitlines()[-1]
            print(f"{job['id']}: not compared: {why}")
        elif "convolution" in job:
            yield from self.faults_of_convolution(job, result["measured"])
        elif "room_mib" not in job:
            yield from self.faults_of_scenario(job, result)
        elif "out_of_memory" in result and self.judge_in(job, job["room_mib"])["verdict"] == "fits":
            yield "ran out of memory, and gets `fits`"

    def note(self, figure: str, predicted: int, measured: int) -> None:
        self.errors.setdefault(figure, []).append(predicted / max(measured, 1) - 1)

    def compare(self) -> int:
        lines = lzma.decompress(self.options.results.read_bytes()).splitlines()
        results = {each["id"]: each for each in map(json.loads, lines)}
        faults = [
            f"{job['id']}: {fault}"
            for job in map(json.loads, self.options.jobs.read_text().splitlines())
            if job["id"] in results and re.search(self.options.only, job["id"])
            for fault in self.faults_of(job, results[job["id"]])
        ]
        for figure, errors in self.errors.items():
            print(
                f"{figure}: {len(errors)} runs, median distance"
                f" {statistics.median(map(abs, errors)):.1%},"
                f" from {min(errors):+.1%} to {max(errors):+.1%}"
            )
        print(*faults, f"{len(faults)} bounds were broken", sep="\n")
        return int(bool(faults))


def main() -> int:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--device", default="h100-80gb")
    parser.add_argument("--capability", default="9.0", help="the device's")
    parser.add_argument("--torch-version", default="2.11")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("plan").add_argument("group", choices=GROUPS)
    compare = commands.add_parser("compare")
    compare.add_argument("jobs", type=Path)
    compare.add_argument("results", type=Path)
    compare.add_argument("--only", default="", help="a regex over the jobs' ids")
    options = parser.parse_args()
    bench = Bench(options)
    return bench.plan() if options.command == "plan" else bench.compare()


if __name__ == "__main__":
    sys.exit(main())
