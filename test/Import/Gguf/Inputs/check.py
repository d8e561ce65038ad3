"""Compares willfit with recorded.json.xz: `check.py FOLDER [--mixes] [CASE...]`.

llama.cpp's figures for the model and the context are rounded down to MiB.
"""

import json
import lzma
import subprocess
import sys
from pathlib import Path

from architectures import CONTEXT
from headers import header, recorded

MIB = 2**20
ENGINE = f"LlamaCpp(version='b9222', ctx_size={CONTEXT}, parallel=1, flash_attn=True)"


def report(path, *flags):
    command = ["willfit", "report", path, "--format", "json", "--runtime", "cpu", "--depth", "0"]
    done = subprocess.run([*command, "--engine", ENGINE, *flags], capture_output=True, check=False)
    answer = json.loads(done.stdout or "{}")
    if done.returncode or answer["diagnostics"]:
        raise ValueError(answer.get("diagnostics") or done.stderr)
    return answer["scenarios"][0]


def faults_of_model(path, case):
    scenario = report(path)
    serving = scenario["serving"]
    if serving["weight_bytes"] // MIB != case["model_mib"]:
        yield f"weights {serving['weight_bytes'] / MIB}, not {case['model_mib']}"
    if serving["kv_cache_bytes"] // MIB != case["context_mib"]:
        yield f"caches {serving['kv_cache_bytes'] / MIB}, not {case['context_mib']}"
    if abs(serving["activation_bytes"] / MIB / case["compute_mib"] - 1) > 0.1:
        yield f"compute buffer {serving['activation_bytes'] / MIB}, not {case['compute_mib']}"
    yield from scenario["doubts"]


def faults_of_mixes(path, case):
    for mix, expected in case["mixes"].items():
        # Build 9222 takes MLA's matrices for experts too; later ones keep more bits for them.
        if mix == "MXFP4_MOE" and case["architecture"] == "deepseek2":
            continue
        setting = f"GGUF('{mix.rstrip('+')}', imatrix={mix.endswith('+')})"
        got = report(path, "--quantize", setting)["serving"]["weight_bytes"] / MIB
        if abs(got - expected) > 0.006:
            yield f"{mix} {got}, not {expected}"


def main(folder, *arguments):
    cases = json.loads(lzma.decompress(Path(__file__).with_name("recorded.json.xz").read_bytes()))
    find_faults = faults_of_mixes if "--mixes" in arguments else faults_of_model
    names = [each for each in arguments if each != "--mixes"] or [
        name for name, case in cases.items() if case["mixes"] or "--mixes" not in arguments
    ]
    Path(folder).mkdir(parents=True, exist_ok=True)
    faults = []
    for name in names:
        path = Path(folder, name.replace("/", "-") + ".gguf")
        path.write_bytes(header(*recorded(cases[name])))
        try:
            faults += [f"{name}: {fault}" for fault in find_faults(path, cases[name])]
        except ValueError as error:
            faults.append(f"{name}: {error}")
    if faults:
        sys.exit("\n".join(faults))
    print(len(names), "hold")


if __name__ == "__main__":
    main(*sys.argv[1:])
