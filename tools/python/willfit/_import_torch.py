"""The Python half of `willfit import --torch`, which runs it as `main(FOLDER, TARGET, INPUT...)`.

The results go to files in FOLDER, so nothing that the user's code prints can get into them:
`model.wf` and `warnings`, or else `error`.
"""

import importlib.util
import os
import shlex
import sys
from collections.abc import Callable
from pathlib import Path

from ._errors import TraceError


def prepare_torch() -> None:
    if not importlib.util.find_spec("torch"):
        raise TraceError(
            f"`{sys.executable}` has no PyTorch; name a Python that has in WILLFIT_PYTHON"
        )
    # Scripted functions then stay Python, which can be traced.
    os.environ["PYTORCH_JIT"] = "0"


def translate(target: str, types: list[str]) -> tuple[str, list[str]]:
    prepare_torch()
    from ._torch.session import explain
    from ._torch.source import torch_source
    from ._torch.target import make_module

    try:
        module = make_module(target)
    except (Exception, SystemExit) as error:
        raise TraceError(explain(error)) from None
    for text in types:
        if "[" not in text:
            raise TraceError(f"`{text}` is not a type such as `f32[-1, 3, 224, 224]`")
    inputs = tuple(types) or getattr(module, "example_input_array", None)
    if inputs is None:
        raise TraceError("give each input's type, as in `--input 'f32[-1,3,224,224]'`")
    source = torch_source(module, inputs, target, {})
    if source.checkpointed:
        flags = " ".join(f"--checkpoint {shlex.quote(each)}" for each in source.checkpointed)
        source.warnings.append(f"the module checkpoints some layers; to count that, pass {flags}")
    return source.text, source.warnings


def report(folder: str, work: Callable[[], dict[str, str]]) -> None:
    """Writes the files that `work` gives, or else `error`, and ends the process."""
    results = Path(folder).resolve()
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    sys.stdout = sys.stderr
    try:
        files = work()
    except TraceError as error:
        files = {"error": str(error)}
    for name, text in files.items():
        (results / name).write_text(text, encoding="utf-8", errors="replace")
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)  # not waiting for any thread that the user's code started


def main(folder: str, target: str, *types: str) -> None:
    def work() -> dict[str, str]:
        text, warnings = translate(target, list(types))
        return {"warnings": "\0".join(warnings), "model.wf": text}

    sys.argv[:] = [target]  # a script may parse its arguments as it is imported
    report(folder, work)
