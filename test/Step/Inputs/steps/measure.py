"""Run every step of a file in PyTorch, in one process: measure.py FILE [FLAG...]"""

import re
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[3] / "oracle"))
from oracle import Case, misses, print_difference

path, *flags = sys.argv[1:]
has_missed = False
for name in re.findall(r"^step (\w+)", Path(path).read_text(), re.MULTILINE):
    case = Case(path, ["--scenario", name, "--runtime", "cpu", *flags])
    predicted = case.predict()
    measured = case.measure(predicted["settings"], "cpu")
    found = misses(predicted, measured, 0)
    print(name, measured.figures["peak_bytes"], predicted["peak_bytes"], *found)
    print_difference(case, measured)
    has_missed |= bool(found)
sys.exit(has_missed)
