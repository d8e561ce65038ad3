"""Adds the cases that recorded.json lacks: python record.py PREFIX

PREFIX has conda-forge's llama.cpp 9222. Mesa's software Vulkan driver stands in for the GPUs: where
tensors go is decided by the scheduler, which is the same for every backend.
"""

import json
import os
import re
import subprocess
import sys
import tempfile

from cases import RECORD, cases, write_model

ONE_BUFFER = str(2**40)
VULKAN = {
    "GGML_VK_DISABLE_GRAPH_OPTIMIZE": "1",
    "GGML_VK_SUBALLOCATION_BLOCK_SIZE": ONE_BUFFER,
    "GGML_VK_FORCE_MAX_BUFFER_SIZE": ONE_BUFFER,
    "GGML_VK_FORCE_MAX_ALLOCATION_SIZE": ONE_BUFFER,
}


def arguments(options):
    for name, value in options.items():
        yield "--" + name.replace("_", "-")
        if name == "flash_attn":
            yield "on" if value else "off"
        elif value is not True:
            yield str(value)


def measure(prefix, without_blas, path, options):
    """For each GPU, or else the host: whole MiB of weights and of caches, and MiB of compute."""
    gpus = len(options.get("tensor_split", "1").split(",")) if "n_gpu_layers" in options else 0
    command = [f"{prefix}/bin/llama-fit-params", "-m", path, "-fitp", "on", "-v"]
    environment = os.environ | VULKAN | {"GGML_VK_VISIBLE_DEVICES": ",".join("0" * gpus)}
    if gpus:
        environment["LD_PRELOAD"] = without_blas
    # It can exit before its log is written out.
    for _ in range(20):
        done = subprocess.run(
            [*command, *arguments(options)],
            env=environment,
            capture_output=True,
            text=True,
            errors="replace",
            check=True,
        )
        if "reserve took" in done.stderr:
            break
    figures = []
    for index in range(max(gpus, 1)):
        row, label = (f"Vulkan{index}",) * 2 if gpus else ("Host", "CPU")
        model, context = re.search(rf"^{row} (\d+) (\d+)", done.stdout, re.MULTILINE).groups()
        compute = re.search(rf"{label} compute buffer size = *([\d.]+)", done.stderr)
        figures.append([int(model), int(context), float(compute[1])])
    return figures


def main(prefix):
    lines = []
    known = json.loads(RECORD.read_text()) if RECORD.exists() else {}
    with tempfile.TemporaryDirectory() as folder:
        # This build's BLAS backend would claim the products that a CUDA build copies to the GPU.
        without_blas = f"{folder}/without_blas.so"
        source = b"void *ggml_backend_blas_reg(void) { return 0; }"
        subprocess.run(["cc", "-shared", "-xc", "-", "-o", without_blas], input=source, check=True)
        for name, model, options in cases():
            path = f"{folder}/model.gguf"
            figures = known.get(name) or measure(
                prefix, without_blas, path, write_model(path, model, options)
            )
            lines.append(f"{json.dumps(name)}: {json.dumps(figures)}")
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main(sys.argv[1])
