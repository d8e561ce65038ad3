"""Holds willfit's figures against those that vLLM logged: logs.py LOGS.json FOLDER."""

import json
import subprocess
import sys
from pathlib import Path

recorded = json.loads(Path(sys.argv[1]).read_text())
config = Path(sys.argv[2], "config.json")
for log in recorded["logs"]:
    config.write_text(json.dumps(recorded["configs"][log["model"]]))
    flags = ["--device", log["device"], "--engine", f"VLLM({log['options']})", "--format", "json"]
    done = subprocess.run(["willfit", "report", config, *flags], capture_output=True, check=False)
    got = json.loads(done.stdout)["scenarios"][0]["serving"]
    weights = got["weight_bytes"] / 2**30 / log["weights_gib"] - 1
    tokens = got["kv_cache_tokens"] / log["tokens"] - 1
    verdict = "holds" if max(abs(weights), abs(tokens)) < 0.03 else "misses"
    print(
        f"{verdict} {log['model']} on {log['device']}: weights {weights:+.2%}, tokens {tokens:+.2%}"
    )
