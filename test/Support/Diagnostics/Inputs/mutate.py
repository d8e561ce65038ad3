"""Damages models at random, token by token: mutate.py SEED COUNT FILE..."""

import random
import re
import subprocess
import sys
from pathlib import Path

TOKEN = re.compile(r"\w+|\|>|\s+|.")
ODD = ["0", "-1", "1", "None", "_", "[]", "()", "2**62", "0.5", "True", "''", "batch", "...", "x"]
COMMANDS = [["report"], ["report", "--mode", "train", "--batch", "2"], ["export"]]

texts = [re.sub("#.*", "", Path(path).read_text(encoding="utf-8")) for path in sys.argv[3:]]
first = int(sys.argv[1])
failures = 0
for seed in range(first, first + int(sys.argv[2])):
    rng = random.Random(seed)
    tokens = TOKEN.findall(rng.choice(texts))
    words = [index for index, token in enumerate(tokens) if token[0].isalnum()]
    for _ in range(rng.randint(1, 3)):
        at = rng.choice(words) if rng.random() < 0.85 else rng.randrange(len(tokens))
        tokens[at] = rng.choice([rng.choice(ODD), rng.choice(ODD), tokens[rng.choice(words)], ""])
    command = ["willfit", *rng.choice(COMMANDS), "-"]
    done = subprocess.run(command, input="".join(tokens).encode(), capture_output=True, check=False)
    if done.returncode not in (0, 1, 2) or (done.returncode and b"error" not in done.stderr):
        failures += 1
        print(f"seed {seed}: {command} ended with {done.returncode}", done.stderr[-300:])
sys.exit(failures > 0)
