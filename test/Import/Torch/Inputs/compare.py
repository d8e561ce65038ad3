"""Imports the cases, and holds their figures against measured.json: `compare.py [REGEX [FOLDER]]`.

The model files are left in FOLDER. One process does all the tracing, to load PyTorch only once.
"""

import json
import re
import sys
import tempfile
from pathlib import Path

from cases import CASES, HERE, SIZES

sys.path.insert(0, str(HERE.parents[3] / "tools" / "python"))
import willfit
from willfit._import_torch import translate

TOLERANCE = 0.01


def compare(target, measured, folder):
    text, warnings = translate(str(HERE / target) if ".py:" in target else target, CASES[target])
    path = folder / (re.sub(r"\W+", "_", target.split(":")[1])[:48] + ".wf")
    path.write_text(text)
    sizes = {
        name: size for name, size in SIZES.items() if name == "batch" or f"dim {name} " in text
    }
    problems, errors = list(warnings), []
    for mode, figures in measured.items():
        optimizer = "SGD()" if mode == "train" else None
        result = willfit.analyze(path, mode=mode, runtime="cpu", optimizer=optimizer, **sizes)
        problems += [each.message for each in result.diagnostics if each.code == "placeholder"]
        for name, real in figures.items():
            slack = real * TOLERANCE if name == "peak_bytes" else 0
            if abs(result.json[name] - real) > slack:
                problems.append(f"{mode}: {name} is {result.json[name]}, not {real}")
        error = result.peak_bytes - figures["peak_bytes"]
        errors.append(f"{mode} {error:+} B ({error / figures['peak_bytes']:+.3%})")
    return problems, ", ".join(errors)


def main(pattern="", folder=None):
    measured = json.loads((HERE / "measured.json").read_text())
    chosen = [each for each in CASES if re.search(pattern, each)]
    failures = 0
    with tempfile.TemporaryDirectory() as temporary:
        for target in chosen:
            try:
                problems, errors = compare(
                    target, measured.get(target, {}), Path(folder or temporary)
                )
            except willfit.WillfitError as error:
                problems, errors = [str(error)], ""
            problems += ["it has not been measured"] * (target not in measured)
            failures += bool(problems)
            print(f"{'FAIL' if problems else 'ok  '} {target[:64]:64} {errors}", flush=True)
            for problem in dict.fromkeys(problems):
                print(f"       {problem}", flush=True)
    print(f"{len(chosen) - failures} of {len(chosen)} agree")
    return 1 if failures or not chosen else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
