"""A scenario's figures, under the names that `willfit report --format json` gives them."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal, TypeVar

from ._errors import Diagnostic

Verdict = Literal["fits", "likely", "unlikely", "no"]
Phase = Literal[
    "forward",
    "backward",
    "optimizer",
    "generation",
    "evaluation",
    "prefill",
    "decode",
    "setup",
    "afterwards",
]
# A multiple of the batch is negative, and any other symbolic size is an expression.
Shape = list[int | str]
Record = TypeVar("Record")


def record(kind: type[Record], data: Mapping[str, Any], **given: Any) -> Record:
    """Passes over the keys that a later release of the program has added."""
    names = [each.name for each in fields(kind)]  # type: ignore[arg-type]
    return kind(**{name: data[name] for name in names if name in data} | given)


@dataclass(frozen=True)
class Layer:
    name: str
    type: str
    parameters: int
    input_shapes: list[Shape]
    output_shapes: list[Shape]
    calls: int
    output_bytes: int
    multiply_adds: int
    saved_bytes: int


@dataclass(frozen=True)
class Allowance:
    """One unknown's part of what lies between the expected figure and the ceiling."""

    unknown: str
    description: str
    bytes: int
    removed_by: str | None


@dataclass(frozen=True)
class Device:
    name: str
    capacity_bytes: int
    allocated_bytes: int
    reserved_bytes: int
    lower_bytes: int
    expected_bytes: int
    upper_bytes: int
    verdict: Verdict
    assumptions: list[str]
    allowances: list[Allowance] = field(default_factory=list)

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Device":
        allowances = [record(Allowance, each) for each in data.get("allowances", [])]
        return record(cls, data, allowances=allowances)


@dataclass(frozen=True)
class Serving:
    """What the engine makes of the fullest GPU."""

    engine: str
    weight_bytes: int
    kv_cache_bytes: int
    activation_bytes: int
    kv_cache_tokens: int
    max_concurrency: float
    host_bytes: int
    # The engine's own complaint, if it is expected not to start.
    refusal: str | None
    longest_length: int
    # The words of the command to run, for `subprocess.run`.
    command: list[str]
    log: list[dict[str, Any]]


@dataclass(frozen=True)
class Figure:
    predicted: int
    # None if the run did not get that far, or did not follow it.
    measured: int | None


@dataclass(frozen=True)
class Measurement:
    """A real run beside its prediction, as docs/measure.md describes it."""

    # None on the CPU.
    gpu: str | None
    torch: str
    ran: bool
    notes: list[str]
    # The whole JSON of the prediction, as `Result.json` has it.
    scenario: dict[str, Any] = field(repr=False)
    # Of one run:
    figures: dict[str, Figure] = field(default_factory=dict)
    out_of_memory: dict[str, Any] | None = None
    context_bytes: int | None = None
    within_bounds: bool | None = None
    events_compared: bool = False
    first_difference: dict[str, Any] | None = None
    # Of a search:
    solve: str | None = None
    largest: int | None = None
    safe: int | None = None
    expected: int | None = None
    trials: list[dict[str, Any]] = field(default_factory=list)


@dataclass(frozen=True, repr=False, eq=False)
class Result:
    """It prints as the table of `willfit report`."""

    name: str
    is_step: bool
    settings: dict[str, Any]
    parameters: int
    trainable_parameters: int
    unused_parameters: int
    active_parameters: int
    weights: int
    multiply_adds: int
    parameter_bytes: int
    buffer_bytes: int
    input_bytes: int
    gradient_bytes: int
    optimizer_bytes: int
    ema_bytes: int
    kv_cache_bytes: int
    growing_cache_bytes: int
    fixed_cache_bytes: int
    prefill_peak_bytes: int
    decode_peak_bytes: int
    after_forward_bytes: int
    peak_bytes: int
    peak_with_scratch_bytes: int
    host_peak_bytes: int
    moved_bytes: int
    peak_phase: Phase
    peak: dict[str, Any]
    gpus: int
    ranks: list[dict[str, Any]]
    outputs: list[dict[str, Any]]
    layers: list[Layer]
    probes: list[dict[str, Any]]
    estimates: dict[str, int]
    notes: list[str]
    doubts: list[str]
    remedies: list[dict[str, Any]]
    # None unless a device or a budget is set.
    device: Device | None
    diagnostics: list[Diagnostic]
    # The scenario's whole JSON.
    json: dict[str, Any]
    # A live model as it was written in willfit's language.
    source: str | None
    _render: Callable[[], str]
    # None unless the mode is `serve`.
    serving: Serving | None = None
    # None unless the run is compiled.
    eager_peak_bytes: int | None = None

    @property
    def verdict(self) -> Verdict | None:
        return self.device.verdict if self.device else None

    @functools.cached_property
    def table(self) -> str:
        return self._render().rstrip("\n")

    def __repr__(self) -> str:
        return self.table
