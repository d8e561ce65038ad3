"""What the program runs, as `main(FOLDER, JOB)`, each time in a fresh process.

FOLDER has `plan.json`, and for a run `exported.py` or `config.json`. It gets `result.json`, or else
`error`.
"""

import importlib.util
import json
import os
import signal
import sys
import warnings
from pathlib import Path
from typing import Any

from .._errors import TraceError, WillfitError
from .._import_torch import report
from .host import offer_to_killer

Json = dict[str, Any]
# The first whose profiler names an operator's overload.
OLDEST_TORCH = (2, 7)
ENVIRONMENT = {"HF_HUB_OFFLINE": "1", "TRANSFORMERS_VERBOSITY": "error", "KINETO_LOG_LEVEL": "5"}


def prepare_environment(plan: Json) -> None:
    """CUDA and the allocator read theirs once, as PyTorch loads."""
    os.environ.update(ENVIRONMENT)
    if plan.get("device") == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    elif plan.get("uuid"):
        os.environ["CUDA_VISIBLE_DEVICES"] = plan["uuid"]
    for name in ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"):
        os.environ.pop(name, None)
    if options := plan.get("settings", {}).get("allocator"):
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = options


def load_torch() -> Any:
    if not importlib.util.find_spec("torch"):
        raise WillfitError(
            f"`{sys.executable}` has no PyTorch; name a Python that has in WILLFIT_PYTHON"
        )
    import torch

    if torch.__version__ < OLDEST_TORCH:
        oldest = ".".join(map(str, OLDEST_TORCH))
        raise WillfitError(f"it needs PyTorch {oldest} or later, and this is {torch.__version__}")
    return torch


def probe(torch: Any) -> Json:
    from .gpu import describe_gpu

    if torch.version.cuda is None:
        return {"no_gpu": f"PyTorch {torch.__version__} is built without CUDA"}
    if not torch.cuda.is_available():
        return {"no_gpu": "PyTorch finds no GPU"}
    return {"gpu": describe_gpu()}


def perform(folder: Path, job: str) -> Json:
    plan = json.loads((folder / "plan.json").read_text("utf-8"))
    offer_to_killer()
    prepare_environment(plan)
    torch = load_torch()
    warnings.simplefilter("ignore")
    about = {"torch": str(torch.__version__), "torch_file": torch.version.__file__}
    if job == "probe":
        return about | probe(torch)
    if job == "calibrate":
        from .calibration import calibrate

        return about | calibrate(plan["free_bytes"])
    from .running import Run

    return about | Run(folder, plan).result()


def main(folder: str, job: str) -> None:
    def work() -> dict[str, str]:
        try:
            return {"result.json": json.dumps(perform(Path(folder), job))}
        except WillfitError as error:
            raise TraceError(str(error)) from None
        except Exception as error:
            raise TraceError(f"PyTorch raised {type(error).__name__}: {error}".strip()) from None

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # transformers would ask there whether to trust some code.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    report(folder, work)
