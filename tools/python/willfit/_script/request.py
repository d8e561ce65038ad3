"""What was asked for: the script, and its arguments with the sizes that they mark."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from .._errors import TraceError

MARK = re.compile(r"(?<![$\w])\{(?:(batch)|([A-Za-z_]\w*)=([^{}]*))\}", re.ASCII)
# Small, since real data is loaded; and a multiple of the numbers that scripts divide it by.
FIRST_BATCH = 8
PATIENCE = "WILLFIT_SCRIPT_PATIENCE"
DEFAULT_PATIENCE = "120"


class Request:
    def __init__(self, script: str, output: str, arguments: Sequence[str], folder: str) -> None:
        if not os.path.isfile(script):
            raise TraceError(f"there is no file `{script}`")
        self.script = script
        self.path = os.path.abspath(script)
        self.arguments = arguments
        self.folder = folder
        # The paths in the text start from here.
        self.home = os.path.dirname(os.path.abspath(output or "-"))
        self.sizes = marked_sizes(arguments)
        self.patience = seconds_in(os.environ.get(PATIENCE) or DEFAULT_PATIENCE)

    def arguments_at(self, sizes: Mapping[str, int]) -> list[str]:
        return [MARK.sub(lambda m: str(sizes[m[1] or m[2]]), each) for each in self.arguments]


def seconds_in(text: str) -> float:
    if not re.fullmatch(r"\d{1,7}(\.\d+)?", text) or math.isclose(float(text), 0):
        raise TraceError(f"{PATIENCE} must be a positive number of seconds, not `{text}`")
    return float(text)


def marked_sizes(arguments: Sequence[str]) -> dict[str, int]:
    marks = [mark for each in arguments for mark in MARK.finditer(each)]
    sizes: dict[str, int] = {}
    for mark in marks:
        if not mark[2]:
            continue
        if not re.fullmatch(r"[1-9]\d{0,11}", mark[3]):
            raise TraceError(f"`{mark[0]}` must give a positive size, as in `{{seq=512}}`")
        if sizes.setdefault(mark[2], int(mark[3])) != int(mark[3]):
            raise TraceError(f"`{mark[2]}` is given two sizes")
    return ({"batch": FIRST_BATCH} if any(each[1] for each in marks) else {}) | sizes


@dataclass
class Lessons:
    """What failed runs have shown about how to run the script."""

    # The paths of the built-in layers that must be traced into.
    opened: set[str] = field(default_factory=set)
    # The loops over chunks that must be run as they stand.
    unrolled: set[tuple[str, int]] = field(default_factory=set)
    # The conditions on data whose first answer made the script fail.
    flipped: set[str] = field(default_factory=set)
    # The conditions on a counter that cannot be made to hold early.
    unforced: set[str] = field(default_factory=set)
