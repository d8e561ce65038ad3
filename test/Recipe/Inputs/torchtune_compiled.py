"""Holds torchtune's recipes to its published peaks: torchtune_compiled.py FILES"""

import json
import subprocess
import sys

PUBLISHED_GIB = {"lora": 16.2, "qlora": 7.4, "full": 18.9}
FLAGS = "--batch 2 --seq 2048 --packing --padding=False --accumulate 1 --compile --device rtx-4090"

files = sys.argv[1]
for method, published in PUBLISHED_GIB.items():
    recipe = f"{files}/recipes/torchtune/8B_{method}_single_device.yaml"
    model = f"{files}/hub/meta-llama--Meta-Llama-3.1-8B"
    words = ["willfit", "report", model, "--recipe", recipe, *FLAGS.split(), "--format", "json"]
    (scenario,) = json.loads(subprocess.check_output(words))["scenarios"]
    predicted = scenario["device"]["allocated_bytes"] / 2**30
    print(f"{method}: {predicted:.2f} GiB, published {published}")
    assert abs(predicted / published - 1) < 0.1
    assert scenario["doubts"] == [], scenario["doubts"]
