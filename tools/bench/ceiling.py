#!/usr/bin/env python3
"""Holds `fit`'s safe batch to 90% of the expected one, training the zoo's models or those named.

Exits with 1 if one misses where 20 or more are expected to fit.
"""

import json
import subprocess
import sys
from pathlib import Path

from speed import WILLFIT

CARDS = ("t4", "rtx-4090", "h100-80gb")
ZOO = Path(__file__).resolve().parent.parent / "zoo"


def solve(model: str, card: str) -> tuple[int, int]:
    """The safe batch and the expected one; zeros for a file that cannot be trained as it is."""
    words = [WILLFIT, "fit", f"zoo:{model}", "--mode=train", "--device", card, "--format=json"]
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    scenarios = json.loads(done.stdout or "{}").get("scenarios") or [{}]
    answer = scenarios[0].get("fit") or {}
    return answer.get("safe", 0), answer.get("expected", 0)


def main() -> int:
    misses = 0
    for model in sys.argv[1:] or sorted(path.stem for path in ZOO.glob("*.wf")):
        for card in CARDS:
            safe, expected = solve(model, card)
            if expected >= 20:
                is_missed = safe < 0.9 * expected
                misses += is_missed
                print(f"{model} on {card}: {safe} of {expected}{', missed' * is_missed}")
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main())
