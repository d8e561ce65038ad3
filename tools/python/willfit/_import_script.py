"""The Python half of `willfit import --script`: `main(FOLDER, SCRIPT, OUTPUT, ARGUMENT...)`."""

import os

from ._import_torch import prepare_torch, report
from ._script.request import Request


def main(folder: str, script: str, output: str, *arguments: str) -> None:
    def work() -> dict[str, str]:
        request = Request(script, output, arguments, folder)
        # A script's threads and trackers would act on fake results.
        os.environ.update(WANDB_MODE="disabled", COMET_MODE="DISABLED", NEPTUNE_MODE="debug")
        os.environ.update(HF_DEACTIVATE_ASYNC_LOAD="1", MPLBACKEND="agg")
        prepare_torch()
        from ._script.importer import import_script

        text, warnings = import_script(request)
        return {"warnings": "\0".join(warnings), "model.wf": text}

    report(folder, work)
