"""Runs each target on its kept findings, and on some of its seeds: replay.py FOLDER COUNT."""

import subprocess
import sys
from pathlib import Path

from seeds import SEEDS, seeds_of

folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)
for target in SEEDS:
    paths = sorted((Path(__file__).parent / "Inputs" / target).glob("*"))
    seeds = seeds_of(target)
    for number, seed in enumerate(seeds[:: 1 + len(seeds) // int(sys.argv[2])]):
        paths.append(folder / f"{target}-{number}")
        paths[-1].write_bytes(seed)
    subprocess.run(["willfit-fuzz-replay", target, *paths], check=True)
