"""The Python half of tracing a config, which willfit runs as `main(FOLDER, MISSING, TRUSTED)`.

FOLDER has `config.json`, and `NAME.part.json` for each model of a pipeline. It gets `model.wf` and
`sources`, the files whose change would outdate it, or else `error`. MISSING says what to install.
TRUSTED is the model's own folder if its code may be run, and otherwise empty.
"""

import importlib.util
import json
import os
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ._errors import TraceError
from ._import_torch import report

ENVIRONMENT = {
    "HF_HUB_OFFLINE": "1",
    "TRANSFORMERS_OFFLINE": "1",
    "TRANSFORMERS_VERBOSITY": "error",
    "DIFFUSERS_VERBOSITY": "error",
    "USE_HUB_KERNELS": "0",
    # The trace is of PyTorch's own operators, whatever this machine has.
    "CUDA_VISIBLE_DEVICES": "",
    "PYTORCH_JIT": "0",
}
WATCHED_PACKAGES = ("willfit.", "transformers.models.", "diffusers.models.")
WATCHED_MODULES = ("torch.version", "transformers", "diffusers")


def read_config(path: Path, name: str) -> dict[str, Any]:
    try:
        config = json.loads(path.read_text(encoding="utf-8"))
    except (ValueError, RecursionError) as error:
        raise TraceError(f"{name} is not JSON: {error}") from None
    if not isinstance(config, dict):
        raise TraceError(f"{name} is JSON, but not an object")
    return config


def sources(trusted: str) -> Iterator[str]:
    yield from sys.path
    for name, module in list(sys.modules.items()):
        if name in WATCHED_MODULES or name.startswith(WATCHED_PACKAGES):
            yield vars(module).get("__file__") or ""
    if trusted:
        yield from map(str, Path(trusted).rglob("*.py"))


def translate(folder: Path, missing: str, trusted: str) -> dict[str, str]:
    parts = {
        (name := each.name.split(".")[0]): read_config(each, f"`{name}/config.json`")
        for each in sorted(folder.glob("*.part.json"))
    }
    for package in ("torch", "transformers", *["diffusers"] * bool(parts)):
        if not importlib.util.find_spec(package):
            raise TraceError(f"{missing}; `{sys.executable}` has no `{package}`")
    config = read_config(folder / "config.json", "it")
    os.environ.update(ENVIRONMENT)
    warnings.simplefilter("ignore")
    try:
        from ._hf.text_model import config_source

        if parts:
            from ._hf.pipelines import pipeline_source
    except Exception as error:
        raise TraceError(f"the libraries of `{sys.executable}` do not load: {error}") from None
    try:
        text = pipeline_source(config, parts) if parts else config_source(config, trusted or None)
    except TraceError:
        raise
    except Exception as error:
        raise TraceError(f"the trace cannot be written: {type(error).__name__}: {error}") from None
    return {"sources": "\0".join(sources(trusted)), "model.wf": text}


def main(folder: str, missing: str, trusted: str) -> None:
    # transformers would ask there whether to trust some code.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    report(folder, lambda: translate(Path(folder), missing, trusted))
