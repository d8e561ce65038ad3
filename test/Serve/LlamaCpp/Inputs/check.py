"""Holds willfit to recorded.json: python check.py PERCENT [PATTERN]

Weights and caches must be the same to the MiB, and each compute buffer within PERCENT.
"""

import json
import re
import statistics
import subprocess
import sys
import tempfile

from cases import RECORD, cases, write_model

MIB = 2**20


def serve(path, options, *flags):
    engine = ", ".join(f"{name}={value!r}" for name, value in options.items())
    command = ["willfit", "report", path, "--format", "json", "--engine", f"LlamaCpp({engine})"]
    done = subprocess.run([*command, *flags], capture_output=True, text=True, check=False)
    answer = json.loads(done.stdout)
    if "serving" not in (answer.get("scenarios") or [{}])[0]:
        sys.exit(f"{command}: {answer['diagnostics']}")
    return answer["scenarios"][0]["serving"]["log"]


def logged(log, device, *kinds):
    labels = [f"{device} {kind} buffer size" for kind in kinds]
    return (
        sum(line["bytes"] for line in log if line["label"].replace("_Mapped", "") in labels) / MIB
    )


def main(percent, pattern=""):
    recorded = json.loads(RECORD.read_text())
    errors, misses = [], 0
    with tempfile.TemporaryDirectory() as folder:
        for name, model, given in cases():
            if not re.search(pattern, name):
                continue
            path = f"{folder}/model.gguf"
            options = write_model(path, model, given) | {"version": "b9222"}
            has_gpus = "n_gpu_layers" in options
            log = serve(path, options, "--runtime", "cuda" if has_gpus else "cpu")
            for index, theirs in enumerate(recorded[name]):
                device = f"CUDA{index}" if has_gpus else "CPU"
                ours = [
                    logged(log, device, *kinds) for kinds in (["model"], ["KV", "RS"], ["compute"])
                ]
                errors.append(100 * abs(ours[2] - theirs[2]) / max(theirs[2], 1))
                if [int(ours[0]), int(ours[1])] != theirs[:2] or errors[-1] > float(percent):
                    misses += 1
                    print(name, device, [round(each, 2) for each in ours], "recorded", theirs)
    close = sum(error <= 1 for error in errors)
    print(f"{len(errors)} buffers, {close} within 1%,", end=" ")
    print(f"median {statistics.median(errors):.2f}%, worst {max(errors):.1f}%")
    sys.exit(misses > 0)


if __name__ == "__main__":
    main(*sys.argv[1:])
