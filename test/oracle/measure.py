"""Run an exported scenario in real PyTorch, and record what its allocator does."""

import contextlib
import copy
import gc
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import torch
from torch._C._profiler import _EventType, _ExperimentalConfig
from torch.profiler import ProfilerActivity, profile, record_function

PHASES = ("forward", "backward", "optimizer")
# An operator with one of these has a kernel; any other is only a composition of operators.
KERNEL_KEYS = ("CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")


@dataclass
class Event:
    """An allocation, or with a negative size a free, and the bytes live after it."""

    size: int
    phase: str
    where: str
    live: int = 0
    is_scratch: bool = False


@dataclass
class Measurement:
    figures: dict[str, int] = field(default_factory=dict)
    events: list[Event] = field(default_factory=list)
    outputs: list[tuple[str, tuple[int, ...]]] = field(default_factory=list)


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (dict, tuple, list)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item)


class Step:
    """The step that docs/memory.md describes, built from an exported module."""

    def __init__(self, exported: ModuleType, settings: dict[str, Any], device: str) -> None:
        self.exported = exported
        self.settings = settings
        self.device = torch.device(device)
        self.is_training = settings["mode"] == "train"
        # The generator's state is host memory, which a checkpoint would keep for each call.
        options = {"preserve_rng_state": False} if settings.get("checkpoint") else {}
        self.model = exported.make_model(**options).to(device)
        self.inputs = exported.example_inputs(device)
        self.targets = exported.example_targets(device) if self.is_training else []
        self.optimizers = exported.make_optimizers(self.model) if self.is_training else []
        self.weights = [*self.model.parameters(), *self.model.buffers()]
        self.averages = copy.deepcopy(self.weights) if settings.get("ema") else []
        self.kept: Any = None
        self.gradient_bytes = 0
        self.outputs: list[tuple[str, tuple[int, ...]]] = []

    def bytes_of(self, tensors: Iterable[torch.Tensor]) -> int:
        # Of a distributed tensor, only this process's part.
        local = [getattr(t, "_local_tensor", t) for t in tensors]
        storages = [t.untyped_storage() for t in local if t.device.type == self.device.type]
        return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())

    def gradients(self) -> list[torch.Tensor]:
        return [p.grad for p in self.model.parameters() if p.grad is not None]

    def precision(self) -> Any:
        dtype = {"bf16": torch.bfloat16, "f16": torch.float16}.get(self.settings["autocast"])
        return torch.autocast(self.device.type, dtype) if dtype else contextlib.nullcontext()

    def call(self) -> Any:
        output = self.model(**self.inputs)
        self.outputs = [(str(t.dtype), tuple(t.shape)) for t in tensors_in(output)]
        if self.settings.get("keep_output", "no") != "no":
            self.kept = output
        return output

    def infer(self) -> None:
        with record_function("forward"), torch.no_grad(), self.precision():
            output = self.call()
        with record_function("backward"):
            del output

    def train(self) -> None:
        for index in range(self.settings["accumulate"]):
            with record_function("forward"), self.precision():
                loss = self.exported.compute_loss(self.call(), self.inputs, self.targets)
            with record_function("backward"):
                if index == 0 and self.settings["zero_grad"] == "before_backward":
                    self.model.zero_grad()
                loss.backward()
                del loss
        self.gradient_bytes = self.bytes_of(self.gradients())
        with record_function("optimizer"):
            if self.settings["clip_grad_norm"]:
                torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
            for optimizer in self.optimizers:
                optimizer.step()
            if self.settings["zero_grad"] == "after_step":
                self.model.zero_grad()
            if self.settings["keep_output"] == "step":
                self.kept = None

    def run(self) -> None:
        with record_function("step"):
            self.train() if self.is_training else self.infer()

    def compile(self) -> None:
        """Runs the steps that compile, and keeps nothing of them but the optimizer's state."""
        torch.compiler.reset()
        torch._dynamo.utils.counters.clear()
        # A model that changes itself in its first call is compiled again in the second.
        self.run()
        self.run()
        self.model.zero_grad()
        self.kept = None
        gc.collect()


def has_kernel(node: Any, device: torch.device) -> bool:
    if not node.name.startswith("aten::"):
        return False
    name = f"{node.name}.{node.overload_name}" if node.overload_name else node.name
    keys = (device.type.upper(), *KERNEL_KEYS)
    return any(torch._C._dispatch_has_kernel_for_dispatch_key(name, key) for key in keys)


def record_steps(step: Step) -> list[list[Event]]:
    """Profiles two steps."""
    return record([step.run, step.run], step.device)


def record(runs: list[Callable[[], None]], device: torch.device) -> list[list[Event]]:
    """The events before the last step, and those in it.

    A block that is allocated and freed inside one kernel is scratch.
    """
    found: list[tuple[int, int, int, Any, Event]] = []
    starts: list[int] = []

    def walk(node: Any, kernel: Any, phase: str, where: str) -> None:
        if node.tag == _EventType.Allocation:
            block = node.extra_fields
            if block.device.type == device.type:
                event = Event(block.alloc_size, phase, where)
                found.append((node.start_time_ns, len(found), block.ptr, kernel, event))
            return
        # Gloo's staging copies are a collective's scratch, which a thread of its own frees unseen.
        if node.name.startswith(("c10d::", "gloo:")):
            return
        if node.name == "step":
            starts.append(node.start_time_ns)
        elif node.name in PHASES:
            phase = node.name
        elif kernel is None:
            name = node.name.removeprefix("autograd::engine::evaluate_function: ")
            where = f"{where} > {name}" if where and where != name else name
            kernel = node.id if has_kernel(node, device) else None
        for child in node.children:
            walk(child, kernel, phase, where)

    config = _ExperimentalConfig(capture_overload_names=True)
    activities = [ProfilerActivity.CPU]
    with profile(activities=activities, profile_memory=True, experimental_config=config) as run:
        for each in runs:
            each()
    for root in run.profiler.kineto_results.experimental_event_tree():
        walk(root, None, "forward", "")

    steps: list[list[Event]] = [[], []]
    births: dict[int, tuple[Any, Event]] = {}
    for time, _, address, kernel, event in sorted(found):
        if event.size > 0:
            births[address] = (kernel, event)
        elif address in births:
            born_in, birth = births.pop(address)
            birth.is_scratch = event.is_scratch = kernel is not None and kernel == born_in
        else:
            continue  # left over from an earlier model
        steps[time >= max(starts, default=0)].append(event)
    return steps


def measure(exported: ModuleType, settings: dict[str, Any], device: str) -> Measurement:
    """Figures under the names that `willfit report --format json` gives them."""
    gc.collect()
    step = Step(exported, settings, device)
    if settings.get("compile"):
        step.compile()
    parameters = list(step.model.parameters())

    def state() -> list[torch.Tensor]:
        return list(tensors_in([dict(optimizer.state) for optimizer in step.optimizers]))

    held = [*step.inputs.values(), *step.targets]
    live = step.bytes_of([*step.weights, *step.averages, *held, *state()])
    # A collection in mid-step would free things at moments that no run repeats.
    gc.disable()
    try:
        first, second = record_steps(step)
    finally:
        gc.enable()
    live = everything = peak = peak_with_scratch = after_forward = live + sum(e.size for e in first)
    for event in second:
        everything += event.size
        live += 0 if event.is_scratch else event.size
        event.live = live
        peak = max(peak, live)
        peak_with_scratch = max(peak_with_scratch, everything)
        if event.phase == "forward":
            after_forward = live
    held += getattr(exported, "extra_inputs", {}).values()
    figures = {
        "parameters": sum(p.numel() for p in parameters),
        "trainable_parameters": sum(p.numel() for p in parameters if p.requires_grad),
        "parameter_bytes": step.bytes_of(parameters),
        "buffer_bytes": step.bytes_of(step.model.buffers()),
        "input_bytes": step.bytes_of(held),
        "gradient_bytes": step.gradient_bytes,
        "optimizer_bytes": step.bytes_of(state()),
        "after_forward_bytes": after_forward,
        "peak_bytes": peak,
        "peak_with_scratch_bytes": peak_with_scratch,
    }
    return Measurement(figures, [e for e in second if not e.is_scratch], step.outputs)


def measure_program(exported: ModuleType, settings: dict[str, Any], device: str) -> Measurement:
    """All of a `step`, which its module's `forward` runs."""
    gc.collect()
    options = {"preserve_rng_state": False} if settings.get("checkpoint") else {}
    model = exported.make_model(**options).to(device)
    if settings.get("compile"):
        raise ValueError("a compiled `step` cannot be measured apart from its compilation")
    if hasattr(exported, "current"):
        exported.current.device = torch.device(device)
    figures = {
        "parameters": sum(p.numel() for p in model.parameters()),
        "parameter_bytes": sum(p.nbytes for p in model.parameters()),
        "buffer_bytes": sum(b.nbytes for b in model.buffers()),
    }
    gc.disable()
    try:
        events = [e for e in record([model], torch.device(device))[1] if not e.is_scratch]
    finally:
        gc.enable()
    live = peak = figures["parameter_bytes"] + figures["buffer_bytes"]
    for event in events:
        event.live = live = live + event.size
        peak = max(peak, live)
    return Measurement({**figures, "peak_bytes": peak}, events)
