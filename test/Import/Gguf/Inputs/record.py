"""Has llama.cpp say what tensors each architecture needs, and what memory they then take.

    python record.py PREFIX [CASE...]

PREFIX has llama.cpp build 9222 in `bin` and `lib`. A model starts with its keys and no tensors.
Each time that the loader asks for a tensor or another shape, it is given that.
"""

import ctypes
import json
import lzma
import re
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

from architectures import CASES, CONTEXT, MIXED, MIXES, USUAL
from headers import recorded, write_sparse

RECORD = Path(__file__).with_name("recorded.json.xz")
SWITCHES = "vocab mmap direct lock check extra host dry"


class ModelParameters(ctypes.Structure):
    _fields_ = [
        ("pointers", ctypes.c_uint64 * 8),
        *[(name, ctypes.c_bool) for name in SWITCHES.split()],
    ]


def discover(prefix, name, path):
    llama = ctypes.CDLL(f"{prefix}/lib/libllama.so")
    log = []
    listen = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_char_p, ctypes.c_void_p)(
        lambda level, text, _: log.append(text.decode(errors="replace"))
    )
    llama.llama_log_set(listen, None)
    llama.ggml_backend_load_all_from_path(f"{prefix}/bin".encode())
    llama.llama_model_default_params.restype = ModelParameters
    llama.llama_model_load_from_file.restype = ctypes.c_void_p
    options = llama.llama_model_default_params()
    options.mmap, options.extra, options.dry = False, False, True
    keys, optional = CASES[name]
    keys = {key: item for key, item in (USUAL | keys).items() if item is not None}
    shapes = {
        f"blk.{block}.{tensor}" if places else tensor: [1]
        for places, _, tensor in (each.rpartition(":") for each in optional.split())
        for block in range(keys["block_count"])
        if places in ("", "*") or str(block % 4) in places
    }
    case = {"architecture": name.split("/")[0], "keys": keys, "shapes": shapes}
    for _ in range(5000):
        write_sparse(path, *recorded(case))
        log.clear()
        if llama.llama_model_load_from_file(path.encode(), options):
            return case
        text = "".join(log)
        if missing := re.search(r"missing tensor '(.*)'", text):
            # A layer's shape is most often that of the last of its name.
            end = re.sub(r"^blk.\d+", "", missing[1])
            like = [shape for other, shape in shapes.items() if other.endswith(end)]
            shapes[missing[1]] = like[-1] if like else [1]
        elif wrong := re.search(r"tensor '(.*)' has wrong shape; expected (.*), got", text):
            shapes[wrong[1]] = [int(size) for size in wrong[2].split(",")]
        else:
            break
    sys.exit("".join(line for line in log if "error" in line))


def measure(prefix, name, path):
    def run(program, *arguments):
        command = [f"{prefix}/bin/{program}", *arguments]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=True)
        return done.stdout + done.stderr

    case = discover(prefix, name, path)
    text = run("llama-fit-params", "-m", path, "-fitp", "on", "-c", str(CONTEXT), "-fa", "on")
    figures = map(int, re.search(r"Host (\d+) (\d+) (\d+)", text).groups())
    case |= dict(zip(["model_mib", "context_mib", "compute_mib"], figures, strict=True))
    # This build's sum has the compute buffer twice; its log has it once.
    case["compute_mib"] /= 2
    # Any entry makes it one, in the older of its formats.
    imatrix = Path(path).with_suffix(".dat")
    imatrix.write_bytes(struct.pack("<ii1siif", 1, 1, b"x", 1, 1, 1.0))
    case["mixes"] = {}
    for mix in MIXES.split() if name in MIXED.split() else []:
        flags = ["--dry-run", *(["--imatrix", imatrix] if mix.endswith("+") else [])]
        text = run("llama-quantize", *flags, path, mix.rstrip("+"))
        case["mixes"][mix] = float(re.search(r"quant size *= *([\d.]+)", text)[1])
    return case


def main(prefix, *names):
    if len(names) == 2 and names[0] == "--one":
        with tempfile.TemporaryDirectory() as folder:
            print(json.dumps(measure(prefix, names[1], f"{folder}/model.gguf")))
        return
    cases = json.loads(lzma.decompress(RECORD.read_bytes())) if names else {}
    for name in names or CASES:
        # llama.cpp ends its process on a failed assertion.
        command = [sys.executable, __file__, prefix, "--one", name]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode == 0:
            cases[name] = json.loads(done.stdout)
        else:
            print(name, "failed:", done.stderr[-300:].strip())
    RECORD.write_bytes(lzma.compress(json.dumps(cases, sort_keys=True).encode()))


if __name__ == "__main__":
    main(*sys.argv[1:])
