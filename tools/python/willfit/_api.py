"""`analyze`, `fits`, `max_batch`, `max_batches`, `quantizations` and `measure`."""

import json
import os
import sys
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, get_type_hints

from ._errors import Diagnostic, WillfitError, WillfitWarning
from ._keywords import ScenarioSettings
from ._program import run
from ._result import Device, Figure, Layer, Measurement, Result, Serving, record

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Settings(ScenarioSettings, total=False):
    """A scenario's settings, as docs/settings.md has them, and a few of the command's flags."""

    dims: Mapping[str, int]
    mmproj: str | os.PathLike[str] | None
    scenario: str | None
    depth: int | Literal["full"] | None
    trust_remote_code: bool


SETTINGS = get_type_hints(Settings, include_extras=True)
# The errors that leave the figures standing.
VERDICTS = ("over-budget", "out-of-memory")
# The warnings that the answer may not be for the run that was meant.
WARNED_OF = ("placeholder", "no-effect", "unmatched-name", "past-context-length", "copied-heads")
SWITCHED_OFF = ("false", "off", "no", "none")


def flags_for(settings: Mapping[str, Any]) -> list[str]:
    flags = []
    for name, value in settings.items():
        if name == "dims":
            flags += [f"-D{dim}={size}" for dim, size in value.items()]
        elif name == "trust_remote_code":
            flags += ["--trust-remote-code"] * (value is True)
        elif value is not None:
            for write in getattr(SETTINGS[name], "__metadata__", ()):
                value = write(name, value)
            for each in value if isinstance(value, (list, tuple)) else [value]:
                flags.append(f"--{name.replace('_', '-')}={each}")
    return flags


@dataclass
class Question:
    """A model as the program reads it, and the settings to ask about."""

    settings: dict[str, Any]
    path: str = "-"
    source: str | None = None
    # The layers that a live model checkpoints by itself.
    checkpointed: list[str] = field(default_factory=list)
    holds_at_any_batch: bool = True

    def ask(self, command: str, *flags: str) -> str:
        named = ["--stdin-filename=<model>"] if self.source else []
        arguments = [command, *flags_for(self.settings), *named, *flags, "--", self.path]
        return run(arguments, self.source or "")

    def answer(self, command: str, *flags: str) -> tuple[dict[str, Any], list[Diagnostic]]:
        report = json.loads(self.ask(command, "--format=json", *flags))
        diagnostics = [record(Diagnostic, each) for each in report["diagnostics"]]
        errors = [each for each in diagnostics if each.severity == "error"]
        errors = [each for each in errors if each.code not in VERDICTS]
        if "quantizations" in report and not errors:
            names = ", ".join(each["name"] for each in report["quantizations"])
            raise WillfitError(f"name one quantization ({names}), or ask `quantizations`")
        if "snapshot" in report:
            raise WillfitError("this is a memory snapshot, not a model; ask `read_snapshot`")
        if errors or not report["scenarios"]:
            raise WillfitError("\n".join(map(str, errors)) or "there are no figures", diagnostics)
        if len(report["scenarios"]) > 1:
            names = ", ".join(each["name"] for each in report["scenarios"])
            raise WillfitError(f"the file has several scenarios ({names}); choose with `scenario=`")
        scenario: dict[str, Any] = report["scenarios"][0]
        if "measurement" in report:
            scenario["measurement"] = report["measurement"]
        if self.checkpointed and scenario["settings"]["mode"] == "train":
            self.settings["checkpoint"], self.checkpointed = self.checkpointed, []
            return self.answer(command, *flags)
        for each in diagnostics:
            if each.code in WARNED_OF:
                warnings.warn(each.message, WillfitWarning, stacklevel=3)
        return scenario, diagnostics


def pose(model: Any, inputs: Any, given: Mapping[str, Any]) -> Question:
    settings = {name: value for name, value in given.items() if name in SETTINGS}
    dims = {name: value for name, value in given.items() if name not in SETTINGS}
    for name, value in dims.items():
        if isinstance(value, bool) or not hasattr(value, "__index__"):
            raise TypeError(f"`{name}` is not a setting, and a dim would take an integer")
    settings["dims"] = {**given.get("dims", {}), **dims}
    if isinstance(model, (str, os.PathLike)):
        if inputs is not None:
            raise TypeError("a file has its own input types, so it takes no `inputs`")
        return Question(settings, os.fspath(model))
    # With PyTorch as its back end, a Keras model is a PyTorch module too.
    if any(name in sys.modules for name in ("keras", "tf_keras")):
        from ._keras import is_keras_model, keras_source

        if is_keras_model(model):
            return Question(settings, source=keras_source(model, inputs, settings))
    if "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module):
        return pose_torch(model, inputs, settings)
    kind = type(model).__name__
    raise TypeError(f"the model must be a path, a PyTorch module or a Keras model, not a `{kind}`")


def pose_torch(module: Any, inputs: Any, settings: dict[str, Any]) -> Question:
    from ._torch.source import torch_source

    if inputs is None:
        inputs = getattr(module, "example_input_array", None)
    if inputs is None:
        raise TypeError('give the inputs: example tensors, or types such as "f32[-1, 3, 224, 224]"')
    title = type(module).__name__
    wish = settings.get("compile")
    compiles = None if wish is None else str(wish).lower() not in SWITCHED_OFF
    source = torch_source(module, inputs, title, settings["dims"], settings.get("batch"), compiles)
    for warning in source.warnings:
        warnings.warn(warning, WillfitWarning, stacklevel=4)
    if settings.get("batch") is None:
        settings["batch"] = source.batch
    groups = getattr(settings.get("optimizer"), "param_groups", [])
    given = [source.parameters.get(id(each)) for group in groups for each in group["params"]]
    # An optimizer over another module's parameters says only what kind it is.
    if all(given) and 0 < len(given) < len(source.parameters):
        settings.setdefault("optimized", given)
    checkpointed = source.checkpointed if settings.get("checkpoint") is None else []
    return Question(settings, "-", source.text, checkpointed, source.holds_at_any_batch)


def require_device(scenario: Mapping[str, Any]) -> None:
    if "device" not in scenario:
        raise WillfitError("there is nothing to fit in; give `device=` or `budget=`")


def analyze(model_or_path: Any, inputs: Any = None, **settings: "Unpack[Settings]") -> Result:
    """The figures of a file, a Hub name, a PyTorch or Lightning module, or a Keras model.

    `inputs` are example tensors or types such as `"i64[-1, seq=512]"`: one, a tuple, or a dict of
    keyword arguments. A live model is neither run nor changed. A model that does not fit is no
    error; see `Result.verdict`.
    """
    question = pose(model_or_path, inputs, settings)
    scenario, diagnostics = question.answer("report")
    if not question.source and os.path.exists(question.path):
        question.path = os.path.abspath(question.path)  # the table is made when it is first shown
    return record(
        Result,
        scenario,
        layers=[record(Layer, each) for each in scenario["layers"]],
        device=Device.from_json(scenario["device"]) if "device" in scenario else None,
        serving=record(Serving, scenario["serving"]) if "serving" in scenario else None,
        diagnostics=diagnostics,
        json=scenario,
        source=question.source,
        _render=lambda: question.ask("report"),
    )


def fits(
    model_or_path: Any, inputs: Any = None, *, safe: bool = True, **settings: "Unpack[Settings]"
) -> bool:
    """Whether the verdict is `fits`; with `safe=False`, whether it is that or `likely`."""
    scenario, _ = pose(model_or_path, inputs, settings).answer("report")
    require_device(scenario)
    if safe and scenario["device"]["verdict"] == "likely":
        warn_of_doubts(scenario)
    return scenario["device"]["verdict"] in (("fits",) if safe else ("fits", "likely"))


def pose_search(model: Any, inputs: Any, settings: Mapping[str, Any]) -> Question:
    question = pose(model, inputs, settings)
    question.settings.pop("depth", None)
    if not question.holds_at_any_batch:
        message = "the module branches on the batch, so only the side that was traced is searched"
        warnings.warn(message, WillfitWarning, stacklevel=3)
    return question


def search(question: Question, *flags: str) -> dict[str, Any]:
    try:
        return question.answer("fit", *flags)[0]
    except WillfitError as error:
        if "`--device NAME`" in str(error):
            require_device({})
        raise


def warn_of_doubts(scenario: Mapping[str, Any]) -> None:
    if scenario["doubts"]:
        reason = ", and ".join(scenario["doubts"])
        message = f"no batch is safe, since {reason}; `safe=False` goes by the expected run"
        warnings.warn(message, WillfitWarning, stacklevel=3)


def max_batch(
    model_or_path: Any, inputs: Any = None, *, safe: bool = True, **settings: "Unpack[Settings]"
) -> int:
    """The batch up to which `fits` holds, or 0 if there is none."""
    if settings.get("device") == "all":
        raise WillfitError("`max_batches` answers for every card")
    scenario = search(pose_search(model_or_path, inputs, settings), "--solve=batch")
    if safe:
        warn_of_doubts(scenario)
    return int(scenario["fit"]["safe" if safe else "expected"])


def max_batches(
    model_or_path: Any, inputs: Any = None, *, safe: bool = True, **settings: "Unpack[Settings]"
) -> dict[str, int]:
    """`max_batch` on each known card, by its name, from the smallest card to the largest."""
    question = pose_search(model_or_path, inputs, {**settings, "device": "all"})
    scenario = search(question, "--solve=batch")
    if safe:
        warn_of_doubts(scenario)
    return {
        each["name"]: each["fit"]["safe" if safe else "expected"] for each in scenario["devices"]
    }


def serving_limits(
    model_or_path: Any, inputs: Any = None, *, safe: bool = True, **settings: "Unpack[Settings]"
) -> dict[str, int | None]:
    """How far each of an engine's dials turns, by the name that `fit --solve` has for it.

    `seq` is the longest context, `batch` the most requests at once, and `gpus` the fewest GPUs.
    """
    if settings.get("device") == "all":
        raise WillfitError("`serving_limits` answers for one card")
    scenario = search(pose_search(model_or_path, inputs, {**settings, "mode": "serve"}))
    if safe:
        warn_of_doubts(scenario)
    limits = scenario["serving"]["limits"]
    return {name: each["safe" if safe else "expected"] for name, each in limits.items()}


def quantizations(repository: str, **settings: "Unpack[Settings]") -> list[dict[str, Any]]:
    """The GGUF models of a repository on the Hub, the largest first, as the JSON report has them.

    With a device or a budget, each has its `verdict` and its `longest_context`.
    """
    is_judged = settings.get("device") is not None or settings.get("budget") is not None
    question = pose_search(repository, None, settings)
    report = json.loads(question.ask("fit" if is_judged else "report", "--format=json"))
    diagnostics = [record(Diagnostic, each) for each in report["diagnostics"]]
    if errors := [each for each in diagnostics if each.severity == "error"]:
        raise WillfitError("\n".join(map(str, errors)), diagnostics)
    if "quantizations" not in report:
        raise WillfitError(f"`{repository}` is not a whole repository of GGUF files")
    return list(report["quantizations"])


def measure(
    model_or_path: Any,
    inputs: Any = None,
    *,
    solve: bool | str = False,
    snapshot: str | os.PathLike[str] | None = None,
    **settings: "Unpack[Settings]",
) -> Measurement:
    """Runs the scenario in real PyTorch, in a fresh process of this Python.

    `solve=True` finds the largest batch that runs, and `solve="seq"` the largest of that dim. A
    live model is neither run nor changed: what runs is its translation, with random weights.
    Running out of memory is no error; see `Measurement.ran`.
    """
    question = (pose_search if solve else pose)(model_or_path, inputs, settings)
    question.settings.pop("depth", None)
    if question.checkpointed:
        question.answer("report")  # which settles whether they count, before anything is run
    flags = [f"--solve={'batch' if solve is True else solve}"] if solve else []
    flags += [f"--snapshot={os.fspath(snapshot)}"] if snapshot is not None else []
    scenario, _ = question.answer("measure", *flags)
    found = scenario.pop("measurement")
    figures = {key: record(Figure, each) for key, each in found.get("figures", {}).items()}
    return record(Measurement, found, figures=figures, scenario=scenario)
