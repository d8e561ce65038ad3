"""The loops that are measured: the default one, a model's own `step`, and generation."""

import contextlib
import copy
import gc
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch.profiler import record_function

from .events import Event, Measurement
from .profiling import no_collections, record

Settings = dict[str, Any]


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (dict, tuple, list)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item)


def make_model(exported: Any, settings: Settings, device: str) -> Any:
    # The generator's state is host memory, which a checkpoint would keep for each call.
    options = {"preserve_rng_state": False} if settings.get("checkpoint") else {}
    return exported.make_model(**options).to(device)


def follow(events: list[Event], live: int) -> list[Event]:
    """Those that are not scratch, each with the bytes live after it."""
    kept = [event for event in events if not event.is_scratch]
    for event in kept:
        event.live = live = live + event.size
    return kept


class Loop:
    # How many runs it takes for the allocator's reserve to settle.
    runs_to_settle = 3
    phase = "forward"
    device: torch.device
    model: Any

    def run(self) -> None:
        raise NotImplementedError

    def measure(self) -> Measurement:
        """Runs it under the profiler."""
        raise NotImplementedError

    def forget(self) -> None:
        """Keeps nothing of the runs so far but the optimizer's state."""
        self.model.zero_grad()
        gc.collect()

    def compile(self) -> None:
        """Makes the runs that compile."""
        torch.compiler.reset()
        torch._dynamo.utils.counters.clear()
        # A model that changes itself in its first call is compiled again in the second.
        self.run()
        self.run()
        self.forget()

    def bytes_of(self, tensors: Iterable[torch.Tensor]) -> int:
        # Of a distributed tensor, only this process's part.
        local = [getattr(t, "_local_tensor", t) for t in tensors]
        storages = [t.untyped_storage() for t in local if t.device.type == self.device.type]
        return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())

    def weight_figures(self) -> dict[str, int]:
        return {
            "parameters": sum(p.numel() for p in self.model.parameters()),
            "parameter_bytes": self.bytes_of(self.model.parameters()),
            "buffer_bytes": self.bytes_of(self.model.buffers()),
        }


class Step(Loop):
    """The step that docs/memory.md describes, built from an exported module."""

    def __init__(self, exported: Any, settings: Settings, device: str) -> None:
        self.exported = exported
        self.settings = settings
        self.device = torch.device(device)
        self.is_training = settings["mode"] == "train"
        self.model = make_model(exported, settings, device)
        self.inputs = exported.example_inputs(device)
        self.targets = exported.example_targets(device) if self.is_training else []
        self.optimizers = exported.make_optimizers(self.model) if self.is_training else []
        self.weights = [*self.model.parameters(), *self.model.buffers()]
        self.averages = copy.deepcopy(self.weights) if settings.get("ema") else []
        # A larger scale would overflow at first, and skip the steps that make the state.
        self.scaler = torch.amp.GradScaler(
            self.device.type, init_scale=1.0, enabled=bool(settings.get("grad_scaler"))
        )
        self.kept: Any = None
        self.gradient_bytes = 0
        self.outputs: list[tuple[str, tuple[int, ...]]] = []

    def gradients(self) -> list[torch.Tensor]:
        return [p.grad for p in self.model.parameters() if p.grad is not None]

    def state(self) -> list[torch.Tensor]:
        return list(tensors_in([dict(optimizer.state) for optimizer in self.optimizers]))

    def precision(self) -> Any:
        dtype = {"bf16": torch.bfloat16, "f16": torch.float16}.get(self.settings["autocast"])
        return torch.autocast(self.device.type, dtype) if dtype else contextlib.nullcontext()

    def enter(self, phase: str) -> Any:
        self.phase = phase
        return record_function(phase)

    def call(self) -> Any:
        output = self.model(**self.inputs)
        self.outputs = [(str(t.dtype), tuple(t.shape)) for t in tensors_in(output)]
        if self.settings.get("keep_output", "no") != "no":
            self.kept = output
        return output

    def infer(self) -> None:
        with self.enter("forward"), torch.no_grad(), self.precision():
            output = self.call()
        with self.enter("backward"):
            del output

    def train(self) -> None:
        for index in range(self.settings["accumulate"]):
            with self.enter("forward"), self.precision():
                loss = self.exported.compute_loss(self.call(), self.inputs, self.targets)
            with self.enter("backward"):
                if index == 0 and self.settings["zero_grad"] == "before_backward":
                    self.model.zero_grad()
                self.scaler.scale(loss).backward()
                del loss
        self.gradient_bytes = self.bytes_of(self.gradients())
        with self.enter("optimizer"):
            self.update()
            if self.settings["zero_grad"] == "after_step":
                self.model.zero_grad()
            if self.settings["keep_output"] == "step":
                self.kept = None

    def update(self) -> None:
        if self.settings["clip_grad_norm"]:
            for optimizer in self.optimizers:
                self.scaler.unscale_(optimizer)
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        for optimizer in self.optimizers:
            self.scaler.step(optimizer)
        self.scaler.update()

    def run(self) -> None:
        with record_function("step"):
            self.train() if self.is_training else self.infer()

    def forget(self) -> None:
        self.kept = None
        super().forget()

    def measure(self) -> Measurement:
        held = [*self.inputs.values(), *self.targets]
        start = self.bytes_of([*self.weights, *self.averages, *held, *self.state()])
        with no_collections():
            first, second = record_steps(self)
        everything = peak_with_scratch = start = start + sum(event.size for event in first)
        for event in second:
            everything += event.size
            peak_with_scratch = max(peak_with_scratch, everything)
        events = follow(second, start)
        held += getattr(self.exported, "extra_inputs", {}).values()
        figures = self.weight_figures() | {
            "trainable_parameters": sum(
                p.numel() for p in self.model.parameters() if p.requires_grad
            ),
            "input_bytes": self.bytes_of(held),
            "gradient_bytes": self.gradient_bytes,
            "optimizer_bytes": self.bytes_of(self.state()),
            "after_forward_bytes": [start, *(e.live for e in events if e.phase == "forward")][-1],
            "peak_bytes": max([start, *(event.live for event in events)]),
            "peak_with_scratch_bytes": peak_with_scratch,
        }
        return Measurement(figures, events, self.outputs, second)


class Program(Loop):
    """All of a `step`, which its module's `forward` runs."""

    runs_to_settle = 1
    phase = "step"

    def __init__(self, exported: Any, settings: Settings, device: str) -> None:
        self.device = torch.device(device)
        self.model = make_model(exported, settings, device)
        if hasattr(exported, "current"):
            exported.current.device = self.device

    def run(self) -> None:
        self.model()

    def measure(self) -> Measurement:
        figures = self.weight_figures()
        start = figures["parameter_bytes"] + figures["buffer_bytes"]
        with no_collections():
            events = follow(record([self.run], self.device)[1], start)
        peak = max([start, *(event.live for event in events)])
        return Measurement(figures | {"peak_bytes": peak}, events)


class Generation(Loop):
    """transformers' `generate`. In the profile, the backward phase stands for decoding."""

    def __init__(
        self,
        model: Any,
        batch: int,
        seq: int,
        steps: int,
        padded: bool = False,
        device: str = "cpu",
    ) -> None:
        self.device = torch.device(device)
        self.model = model.to(device).eval()
        vocabulary = model.get_input_embeddings().weight.shape[0]
        self.tokens = torch.randint(3, 100, (batch, seq), device=device).remainder_(vocabulary)
        self.masks = {}
        if padded:
            self.masks["attention_mask"] = torch.ones_like(self.tokens)
            self.masks["attention_mask"][0, : min(2, seq - 1)] = 0
        self.steps = steps
        self.calls = 0
        # peft's wrapper leaves `generate` to the model inside it.
        called = model.get_base_model() if hasattr(model, "get_base_model") else model
        called.register_forward_pre_hook(self.before_call)

    def before_call(self, *_: Any) -> None:
        self.calls += 1
        self.phase = "prefill" if self.calls == 1 else "decode"
        if self.calls == 2:
            # An allocation of one byte marks where decoding starts.
            with record_function("backward"):
                torch.empty(1, dtype=torch.uint8, device=self.device)

    def run(self) -> None:
        self.calls, self.phase = 0, "prefill"
        with record_function("step"):
            # The prefill gives the first token.
            self.model.generate(
                input_ids=self.tokens,
                max_new_tokens=self.steps + 1,
                use_cache=True,
                eos_token_id=None,
                **self.masks,
            )

    def measure(self) -> Measurement:
        inputs = [self.tokens, *self.masks.values()]
        start = self.bytes_of([*self.model.parameters(), *self.model.buffers(), *inputs])
        events = follow(record_steps(self)[1], start)
        peaks = {"prefill": 0, "decode": 0}
        phase = "prefill"
        for event in events:
            phase = event.phase = "decode" if event.phase == "backward" else phase
            peaks[phase] = max(peaks[phase], event.live)
        figures = {f"{name}_peak_bytes": peak for name, peak in peaks.items()}
        return Measurement(figures | {"peak_bytes": max(peaks.values())}, events)


def record_steps(loop: Loop) -> list[list[Event]]:
    """Profiles two steps."""
    return record([loop.run, loop.run], loop.device)


def loop_of(exported: Any, settings: Settings, device: str) -> Loop:
    return (Step if hasattr(exported, "example_inputs") else Program)(exported, settings, device)


def measure(exported: Any, settings: Settings, device: str) -> Measurement:
    gc.collect()
    loop = loop_of(exported, settings, device)
    if settings.get("compile"):
        loop.compile()
    return loop.measure()
