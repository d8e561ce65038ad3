"""Finding and running the `willfit` program."""

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from ._errors import WillfitError

CANNOT_RUN = 2


def find_program() -> str:
    if named := os.environ.get("WILLFIT"):
        return named
    package = Path(__file__).resolve().parent
    beside = (
        package.parent / "bin",  # from pip's --target folder
        package.parent.parent.parent / "build" / "bin",  # from tools/python/willfit
        # From share/willfit/python/willfit, or lib/python3.N/site-packages/willfit.
        package.parent.parent.parent.parent / "bin",
    )
    found = shutil.which("willfit", path=os.pathsep.join(map(str, beside)))
    if found := found or shutil.which("willfit"):
        return found
    raise WillfitError("cannot find the `willfit` program; put it on PATH, or name it in WILLFIT")


def run(arguments: Sequence[str], text: str = "") -> str:
    """The standard output of a run that may have found errors in the model, but did its job."""
    program = find_program()
    python = {"WILLFIT_PYTHON": sys.executable} if arguments[0] == "measure" else {}
    try:
        done = subprocess.run(
            [program, *arguments],
            input=text,
            env=python | dict(os.environ),
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            check=False,
        )
    except OSError as error:
        raise WillfitError(f"cannot run `{program}`: {error.strerror}") from None
    has_diagnostics = done.returncode == CANNOT_RUN and done.stdout.startswith("{")
    if not 0 <= done.returncode < CANNOT_RUN and not has_diagnostics:
        message = done.stderr.strip().removeprefix("willfit: error: ")
        raise WillfitError(message or f"`{program}` ended with status {done.returncode}")
    return done.stdout
