"""Damages recorded models' keys and tensors: `mutate.py FOLDER COUNT`.

Each must be refused, or import as a model that runs and has every tensor's bytes.
"""

import json
import lzma
import random
import subprocess
import sys
from pathlib import Path

from headers import header, padded, recorded, size_of


def damage(keys, tensors, rng):
    name = rng.choice(list(tensors))
    shape, kind = tensors[name]
    size = rng.choice([0, 1, 2, 3, 64, 1024, 2**31 - 1])
    match rng.randrange(6):
        case 0:
            del tensors[name]
        case 1:
            tensors[name] = rng.choice([[*shape[:3], 2], shape[::-1], shape[:1], [64, 64]]), kind
        case 2:
            tensors[name] = rng.choice(list(tensors.values()))
        case 3:
            del keys[rng.choice(list(keys))]
        case _:
            keys[rng.choice(list(keys)[2:])] = rng.choice([size, size, [size, 1], "text"])


def fault_of(path, tensors):
    command = ["willfit", "report", path, "--format", "json", "--depth", "0", "--runtime", "cpu"]
    command += ["--engine", "LlamaCpp(ctx_size=4096)"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode == 2 and "cannot import" in done.stderr:
        return None
    if done.returncode != 0:
        return done.stderr or json.loads(done.stdout)["diagnostics"][0]["message"]
    counted = json.loads(done.stdout)["scenarios"][0]["serving"]["weight_bytes"]
    stored = sum(padded(size_of(*each)) for each in tensors.values())
    return counted != stored and f"{counted} bytes, not {stored}"


def main(folder, count):
    cases = json.loads(lzma.decompress(Path(__file__).with_name("recorded.json.xz").read_bytes()))
    names = [name for name, case in cases.items() if "nextn_predict_layers" not in case["keys"]]
    Path(folder).mkdir(parents=True, exist_ok=True)
    faults = []
    for seed in range(int(count)):
        rng = random.Random(seed)
        name = rng.choice(names)
        keys, tensors = recorded(cases[name])
        for _ in range(rng.choice([1, 2, 6])):
            damage(keys, tensors, rng)
        path = Path(folder, f"{seed}.gguf")
        path.write_bytes(header(keys, tensors))
        if fault := fault_of(path, tensors):
            faults.append(f"{path} ({name}): {fault}")
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main(*sys.argv[1:])
