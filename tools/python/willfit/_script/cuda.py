"""Shows the script one GPU, and keeps it from ever touching a real one."""

import contextlib
import inspect
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
import torch.utils._device
from torch import distributed, nn

from .host import is_cuda
from .recorder import ScriptRecorder
from .tracer import patch

# Scripts choose their precision by the card, so it is a recent one.
CAPABILITY = (8, 0)
CAPACITY = 80 << 30
NAME = "Simulated GPU"
WITHOUT_EFFECT = (
    *("init", "_lazy_init", "set_device", "synchronize", "empty_cache", "ipc_collect"),
    *("manual_seed", "manual_seed_all", "seed", "seed_all", "set_rng_state", "set_rng_state_all"),
    *("reset_peak_memory_stats", "reset_max_memory_allocated", "reset_accumulated_memory_stats"),
    *("set_per_process_memory_fraction", "set_device_index", "set_device_idx", "set_stream"),
)
COUNTS = (
    *("memory_allocated", "max_memory_allocated", "memory_reserved", "max_memory_reserved"),
    *("current_device", "current_device_index", "current_device_idx", "utilization"),
)
LEGACY_TYPES = ("Float", "Double", "Half", "BFloat16", "Long", "Int", "Short", "Byte", "Bool")
COLLECTIVES = ("all_reduce", "broadcast", "reduce", "barrier", "all_gather")


class Idle(contextlib.nullcontext[None]):
    """A stream, an event or a scope, which does nothing whatever it is asked."""

    def __init__(self, *_: Any, **__: Any) -> None:
        super().__init__()

    def __getattr__(self, name: str) -> Callable[..., float]:
        if name.startswith("__"):
            raise AttributeError(name)
        return lambda *_, **__: 1.0


class LegacyType:
    """Such as `torch.cuda.FloatTensor`."""

    is_cuda = True

    def __init__(self, on_host: Any) -> None:
        self.on_host = on_host
        self.dtype = on_host.dtype

    def __call__(self, *args: Any) -> Any:
        if args and isinstance(args[0], torch.Tensor):
            return args[0].to("cuda", self.dtype)
        return self.on_host(*args).cuda()

    def __instancecheck__(self, item: Any) -> bool:
        return isinstance(item, torch.Tensor) and item.is_cuda and item.dtype == self.dtype


class AnyGenerator(type):
    def __call__(cls, *_: Any, **__: Any) -> Any:
        return torch._C.Generator()

    def __instancecheck__(cls, item: Any) -> bool:
        return isinstance(item, torch._C.Generator)


def constant(answer: Any) -> Callable[..., Any]:
    return lambda *_, **__: answer


def pretend(recorder: ScriptRecorder) -> None:
    major, minor = CAPABILITY
    card = SimpleNamespace(name=NAME, major=major, minor=minor, total_memory=CAPACITY)
    card.multi_processor_count = 108
    state = torch.zeros(16, dtype=torch.uint8)
    answers = {
        **dict.fromkeys(WITHOUT_EFFECT),
        **dict.fromkeys(COUNTS, 0),
        **dict.fromkeys(("is_available", "is_bf16_supported", "is_tf32_supported"), True),
        "is_current_stream_capturing": False,
        "device_count": 1,
        "current_accelerator": torch.device("cuda"),
        "get_device_name": NAME,
        "get_device_capability": CAPABILITY,
        "get_device_properties": card,
        "mem_get_info": (CAPACITY, CAPACITY),
        "memory_stats": {},
        "memory_summary": "",
        "get_rng_state": state,
        "get_rng_state_all": [state],
        **dict.fromkeys(("current_stream", "default_stream", "stream"), Idle()),
    }
    for module in (torch.cuda, torch.cuda.random, torch.cuda.memory, torch.accelerator):
        for name in answers.keys() & vars(module).keys():
            setattr(module, name, constant(answers[name]))
    torch.cuda.Stream = torch.cuda.Event = torch.cuda.device = Idle
    for name in ("range_push", "range_pop", "mark"):
        setattr(torch.cuda.nvtx, name, constant(None))
    for name in LEGACY_TYPES:
        setattr(torch.cuda, f"{name}Tensor", LegacyType(getattr(torch, f"{name}Tensor")))
    torch.Generator = AnyGenerator("Generator", (), {})
    torch.version.cuda = torch.version.cuda or "12.8"

    def default_device(original: Any, context: Any, device: Any) -> None:
        recorder.uses_cuda |= is_cuda(device)
        original(context, "cpu" if is_cuda(device) else device)

    def scaler(original: Any, instance: Any, *args: Any, **kwargs: Any) -> None:
        given = inspect.signature(original).bind(instance, *args, **kwargs).arguments
        instance.is_wanted = given.get("enabled", True)
        original(instance, enabled=False)  # the setting stands for it

    def scale(_: Any, instance: Any, outputs: Any) -> Any:
        if instance.is_wanted:
            recorder.settings["grad_scaler = True"] = None
        return outputs

    patch(torch.utils._device.DeviceContext, "__init__", default_device)
    patch(torch.amp.GradScaler, "__init__", scaler)
    patch(torch.amp.GradScaler, "scale", scale)
    stay_on_one_gpu(recorder)
    # Nothing will be compiled, and this would take seconds to import the compiler.
    torch._TorchCompileInductorWrapper.get_compiler_config = constant(None)


def stay_on_one_gpu(recorder: ScriptRecorder) -> None:
    def wrap(_: Any, wrapper: Any, module: Any, *__: Any, **___: Any) -> None:
        nn.Module.__init__(wrapper)
        wrapper.module, wrapper.device_ids, wrapper.require_backward_grad_sync = module, [], True
        recorder.uses_cuda = True

    def distribute(*args: Any, **kwargs: Any) -> None:
        wrap(*args, **kwargs)
        recorder.doubt(f"the buckets of the DDP at {recorder.places.here()} are not counted")

    def join_alone(original: Any, *_: Any, **__: Any) -> None:
        from torch.testing._internal.distributed.fake_pg import FakeStore

        original("fake", store=FakeStore(), rank=0, world_size=1)

    ddp = nn.parallel.DistributedDataParallel
    patch(nn.DataParallel, "__init__", wrap)
    patch(ddp, "__init__", distribute)
    ddp.forward = nn.DataParallel.forward = forward
    ddp.train, ddp.no_sync = nn.Module.train, Idle
    patch(torch.multiprocessing, "spawn", lambda _, fn, args=(), *__, **___: fn(0, *args))
    if distributed.is_available():
        patch(distributed, "init_process_group", join_alone)
        for name in COLLECTIVES:
            setattr(distributed, name, constant(Idle()))


def forward(wrapper: Any, *args: Any, **kwargs: Any) -> Any:
    return wrapper.module(*args, **kwargs)
