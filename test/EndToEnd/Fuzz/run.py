"""Runs libFuzzer targets side by side. `tools/dev fuzz` builds them first.

Each target keeps its corpus, its log and its findings in BUILD/fuzz/TARGET, and goes on from there
the next time. After a finding it starts again, until the time is up.
"""

import argparse
import hashlib
import os
import re
import resource
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from seeds import LARGEST, SEEDS, dictionary_of, seeds_of

# As much as willfit gives itself.
STACK_BYTES = 512 << 20
ASAN_OPTIONS = "quarantine_size_mb=64:malloc_context_size=5"


def fuzz(build: Path, target: str, seconds: int) -> tuple[str, list[Path]]:
    folder = build / "fuzz" / target
    corpus, findings = folder / "corpus", folder / "findings"
    findings.mkdir(parents=True, exist_ok=True)
    corpus.mkdir(exist_ok=True)
    for seed in seeds_of(target):
        (corpus / hashlib.sha1(seed).hexdigest()).write_bytes(seed)
    (folder / "dictionary").write_text(dictionary_of(target))
    command: list[str | Path] = [
        build / "bin" / "willfit-fuzz",
        f"--target={target}",
        f"-dict={folder / 'dictionary'}",
        f"-artifact_prefix={findings}/",
        f"-max_len={LARGEST}",
        "-timeout=120",
        "-report_slow_units=120",
        "-rss_limit_mb=3072",
        # A search for leaks after each input is slow. One still runs at the end.
        "-detect_leaks=0",
        "-entropic_scale_per_exec_time=1",
        "-print_final_stats=1",
        corpus,
    ]
    environment = {"ASAN_OPTIONS": ASAN_OPTIONS, "UBSAN_OPTIONS": "print_stacktrace=1"}
    end = time.monotonic() + seconds
    with (folder / "log").open("w") as log:
        while (left := int(end - time.monotonic())) > 0:
            limit = f"-max_total_time={left}"
            done = subprocess.run(
                [*command, limit], stderr=log, env=environment | dict(os.environ), check=False
            )
            # A seed that fails would stop every later start.
            for finding in findings.iterdir():
                (corpus / finding.name.rpartition("-")[2]).unlink(missing_ok=True)
            if done.returncode != 0 and not any(findings.iterdir()):
                sys.exit(f"{target} did not run; see {folder / 'log'}")
    text = (folder / "log").read_text(errors="replace")
    runs = sum(map(int, re.findall(r"number_of_executed_units: *(\d+)", text)))
    edges = max(map(int, re.findall(r" cov: (\d+)", text)), default=0)
    return f"{target}: {runs:,} executions, {edges:,} edges", sorted(findings.iterdir())


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/dev fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=", ".join(SEEDS))
    parser.add_argument("--seconds", type=int, default=600, help="how long to run (600)")
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.targets) - set(SEEDS):
        parser.error(f"there is no target {unknown.pop()}; there are {', '.join(SEEDS)}")
    most = resource.getrlimit(resource.RLIMIT_STACK)[1]
    stack = STACK_BYTES if most == resource.RLIM_INFINITY else min(STACK_BYTES, most)
    resource.setrlimit(resource.RLIMIT_STACK, (stack, most))
    with ThreadPoolExecutor(len(SEEDS)) as pool:
        runs = [
            pool.submit(fuzz, options.build, target, options.seconds)
            for target in dict.fromkeys(options.targets or SEEDS)
        ]
    for summary, findings in (run.result() for run in runs):
        print(summary, *findings, sep="\n  ")
    return any(run.result()[1] for run in runs)


if __name__ == "__main__":
    sys.exit(main())
