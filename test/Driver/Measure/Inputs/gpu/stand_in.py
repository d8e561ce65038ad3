"""Runs `-c CODE ARGUMENT...` with a pretended T4, whose tensors are really on the CPU.

Its allocator takes 512-byte blocks, and reserves whole 2 MiB that it never returns unasked. The
driver keeps 400 MiB, others use 10, and the context is 300, or 380 once a product has run. cuBLAS
then keeps 4 MiB. A convolution borrows as much as its input, unless that is channels-last.
"""

import os
import pickle
import sys
import types
import weakref
from pathlib import Path

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

MIB = 1 << 20
TOTAL = (15360 - 400) * MIB
aten = torch.ops.aten


def round_up(size, unit):
    return -(-size // unit) * unit


class Allocator(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.now = {"requested": 0, "allocated": 0, "reserved": 0}
        self.peak = dict(self.now)
        self.context = 300 * MIB
        self.limit = TOTAL
        self.live = set()
        self.history = None

    def take(self, size):
        allocated = self.now["allocated"] + round_up(size, 512)
        reserved = max(self.now["reserved"], round_up(allocated, 2 * MIB))
        failed = reserved > self.limit
        if self.history is not None:
            self.history.append({"action": "oom" if failed else "alloc", "size": size})
        if failed:
            raise torch.OutOfMemoryError(
                f"CUDA out of memory. Tried to allocate {size / MIB:.2f} MiB. If reserved but "
                "unallocated memory is large try setting"
            )
        requested = self.now["requested"] + size
        self.now = {"requested": requested, "allocated": allocated, "reserved": reserved}
        self.peak = {key: max(self.peak[key], size) for key, size in self.now.items()}

    def give(self, size, key=None):
        self.now["requested"] -= size
        self.now["allocated"] -= round_up(size, 512)
        self.live.discard(key)

    def follow(self, tensors):
        for tensor in tree_leaves(tensors):
            if isinstance(tensor, torch.Tensor) and not tensor.is_meta:
                storage = tensor.untyped_storage()
                if id(storage) not in self.live:
                    self.take(storage.nbytes())
                    self.live.add(id(storage))
                    weakref.finalize(storage, self.give, storage.nbytes(), id(storage))

    def __torch_dispatch__(self, function, _, args=(), kwargs=None):
        kind = function.overloadpacket
        if kind in (aten.mm, aten.addmm) and self.context == 300 * MIB:
            self.context = 380 * MIB
            self.take(4 * MIB)
        if kind not in (aten.convolution, aten.convolution_backward):
            result = function(*args, **kwargs or {})
            self.follow(result)
            return result
        # Only its sizes matter, and the CPU is slow at it.
        on_meta = tree_map(lambda a: a.to("meta") if torch.is_tensor(a) else a, args)
        shapes = function(*on_meta)
        result = tree_map(lambda t: t if t is None else torch.empty_like(t, device="cpu"), shapes)
        self.follow(result)
        given = args[kind is aten.convolution_backward]
        workspace = given.nbytes if given.is_contiguous() else 0
        self.take(workspace)
        self.give(workspace)
        return result

    def statistics(self):
        spans = {"current": self.now, "peak": self.peak}
        return {f"{k}_bytes.all.{span}": n for span, of in spans.items() for k, n in of.items()}

    def empty_cache(self):
        self.now["reserved"] = round_up(self.now["allocated"], 2 * MIB)

    def limit_to(self, fraction):
        assert isinstance(fraction, float) and 0 <= fraction <= 1
        self.limit = round(fraction * TOTAL)

    def record(self, enabled, *, context="all", stacks="all", max_entries=0):
        self.history = [] if enabled else None

    def dump(self, path):
        Path(path).write_bytes(pickle.dumps({"segments": [], "device_traces": [self.history]}))


class OnCpu(TorchFunctionMode):
    def __torch_function__(self, function, _, args=(), kwargs=None):
        def moved(value):
            return "cpu" if isinstance(value, str) and value == "cuda" else value

        return function(*map(moved, args), **{k: moved(v) for k, v in (kwargs or {}).items()})


def pretend():
    gpu = Allocator()
    card = types.SimpleNamespace(name="Tesla T4", major=7, minor=5, total_memory=TOTAL)
    card.uuid = "8f70aaaa-0000-4000-8000-000000000001"

    def is_available():
        """PyTorch's own code would go on to call CUDA."""
        return "_measure" in sys._getframe(1).f_code.co_filename

    def note_environment():
        with open(os.environ.get("GPU_LOG", os.devnull), "a") as log:
            names = ("CUDA_VISIBLE_DEVICES", "PYTORCH_CUDA_ALLOC_CONF")
            print(*(f"{name}={os.environ.get(name)}" for name in names), file=log)

    replacements = {
        "is_available": is_available,
        "init": note_environment,
        "synchronize": lambda: None,
        "get_device_properties": lambda _: card,
        "mem_get_info": lambda: (TOTAL - 10 * MIB - gpu.context - gpu.now["reserved"], TOTAL),
        "memory_stats": gpu.statistics,
        "reset_peak_memory_stats": lambda: gpu.peak.update(gpu.now),
        "empty_cache": gpu.empty_cache,
        "set_per_process_memory_fraction": gpu.limit_to,
    }
    for name, replacement in replacements.items():
        assert hasattr(torch.cuda, name)
        setattr(torch.cuda, name, replacement)
    torch.cuda.memory._record_memory_history = gpu.record
    torch.cuda.memory._dump_snapshot = gpu.dump
    torch.version.cuda = "12.8"
    return gpu


code, sys.argv = sys.argv[2], ["-c", *sys.argv[3:]]
with OnCpu(), pretend():
    exec(code, {"__name__": "__main__"})
