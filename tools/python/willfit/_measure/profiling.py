"""Follows the allocator through PyTorch's profiler."""

import bisect
import collections
import contextlib
import gc
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch._C._profiler import _EventType, _ExperimentalConfig
from torch.profiler import ProfilerActivity, profile

from .events import Event

PHASES = ("forward", "backward", "optimizer")
# An operator with one of these has a kernel; any other is only a composition of operators.
KERNEL_KEYS = ("CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")


def has_kernel(node: Any, device: torch.device) -> bool:
    if not node.name.startswith("aten::"):
        return False
    name = f"{node.name}.{node.overload_name}" if node.overload_name else node.name
    keys = (device.type.upper(), *KERNEL_KEYS)
    return any(torch._C._dispatch_has_kernel_for_dispatch_key(name, key) for key in keys)


class Profile:
    """The blocks in a tree of the profiler's events."""

    def __init__(self, roots: Iterable[Any], device: torch.device) -> None:
        self.device = device
        self.blocks: list[tuple[int, int, int, Any, Event]] = []
        self.last_step = 0
        self.phases = [(0, "forward")]
        for root in roots:
            self.walk(root, None, "", "")

    def walk(self, node: Any, kernel: Any, phase: str, where: str) -> None:
        if node.tag == _EventType.Allocation:
            block = node.extra_fields
            if block.device.type == self.device.type:
                event = Event(block.alloc_size, phase, where)
                self.blocks.append((node.start_time_ns, len(self.blocks), block.ptr, kernel, event))
            return
        # Gloo's staging copies are a collective's scratch, which a thread of its own frees unseen.
        if node.name.startswith(("c10d::", "gloo:")):
            return
        if node.name == "step":
            self.last_step = max(self.last_step, node.start_time_ns)
            phase = "forward"
        elif node.name in PHASES:
            phase = node.name
            self.phases.append((node.start_time_ns, phase))
        elif kernel is None:
            name = node.name.removeprefix("autograd::engine::evaluate_function: ")
            where = f"{where} > {name}" if where and where != name else name
            kernel = node.id if has_kernel(node, self.device) else None
        for child in node.children:
            self.walk(child, kernel, phase, where)

    def events(self, history: Iterable[dict[str, Any]] = ()) -> list[list[Event]]:
        """Those before the last step, and those in it.

        The profiler has the sizes of CUDA's blocks, and `history` those that were asked for.
        """
        requests: dict[int, collections.deque[int]] = collections.defaultdict(collections.deque)
        for entry in history:
            if entry["action"] == "alloc":
                requests[entry["addr"]].append(entry["size"])
        phases = sorted(self.phases)
        steps: list[list[Event]] = [[], []]
        births: dict[int, tuple[Any, Event]] = {}
        for time, _, address, kernel, event in sorted(self.blocks):
            # On a GPU, the backward pass has a thread of its own, which no phase encloses.
            event.phase = event.phase or phases[bisect.bisect(phases, (time + 1, "")) - 1][1]
            if event.size > 0:
                if requests.get(address):
                    event.size = requests[address].popleft()
                births[address] = (kernel, event)
            elif address in births:
                born_in, birth = births.pop(address)
                event.size = -birth.size
                birth.is_scratch = event.is_scratch = kernel is not None and kernel == born_in
            else:
                continue  # left over from an earlier model
            steps[time >= self.last_step].append(event)
        return steps


@contextlib.contextmanager
def allocator_history(device: torch.device) -> Iterator[list[dict[str, Any]]]:
    """Once it has closed, the list has what CUDA's allocator did meanwhile."""
    entries: list[dict[str, Any]] = []
    if device.type != "cuda":
        yield entries
        return
    torch.cuda.memory._record_memory_history("all", context=None, stacks="python")
    try:
        yield entries
        for trace in torch.cuda.memory._snapshot()["device_traces"]:
            entries += trace
    finally:
        torch.cuda.memory._record_memory_history(None)


def record(runs: list[Callable[[], Any]], device: torch.device) -> list[list[Event]]:
    """The events before the last step, and those in it.

    A block that is allocated and freed inside one kernel is scratch.
    """
    config = _ExperimentalConfig(capture_overload_names=True)
    profiler = profile(
        activities=[ProfilerActivity.CPU], profile_memory=True, experimental_config=config
    )
    with allocator_history(device) as history, profiler as run:
        for each in runs:
            each()
    return Profile(run.profiler.kineto_results.experimental_event_tree(), device).events(history)


@contextlib.contextmanager
def no_collections() -> Iterator[None]:
    """One in mid-step would free things at moments that no run repeats."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
