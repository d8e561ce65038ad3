"""Writes a model file for each family, with scenarios of every kind: families.py CASES OUT"""

import json
import re
import subprocess
import sys
from pathlib import Path

TRAIN = "mode = train"
LORA = 'lora = LoRA(r=4, targets="all-linear")'
SCENARIOS = {
    "decode": ["mode = generate", "new_tokens = 4", "quantize = Int8()"],
    "casts": [TRAIN, "dtype = f32", "autocast = bf16", "use_cache = True", "eval_batch = 2"],
    "adapters": [TRAIN, LORA, "quantize = NF4()", 'checkpoint = ["blocks"]', "kernels = liger"],
    "eager": [TRAIN, "attention = eager", "padding = True", "batch = 2"],
    "pairs": [TRAIN, LORA, "objective = dpo"],
    "served": ["mode = serve", 'device = "h200"'],
}

out = Path(sys.argv[2])
out.mkdir(parents=True)
for cases in sorted(Path(sys.argv[1]).glob("*.json")):
    for case in json.loads(cases.read_text()):
        if not case["id"].endswith(" defaults"):
            continue
        config = json.loads(case["source"])
        path = out / f"{config['model_type']}.wf"
        if path.exists():
            continue
        words = ["willfit", "import", "-"]
        text = subprocess.run(words, input=case["source"], capture_output=True, text=True).stdout
        # Evaluating every block of a whole model is slow.
        text = re.sub(r"\bdepth=(\d+)", lambda found: f"depth={min(int(found[1]), 8)}", text)
        for name, lines in SCENARIOS.items():
            text += "\n".join([f"scenario {name} {{", *lines, "}\n"])
        path.write_text(text)
