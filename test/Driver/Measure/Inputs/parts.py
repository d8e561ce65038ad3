"""The parts that only a GPU or a large model reaches."""

from types import SimpleNamespace

import torch
from torch._C._profiler import _EventType
from willfit._measure.exported import materialize
from willfit._measure.host import shortage_in
from willfit._measure.profiling import Profile

CUDA = torch.device("cuda")


def call(time, name, *children):
    fields = {"tag": _EventType.TorchOp, "overload_name": "", "id": time}
    return SimpleNamespace(start_time_ns=time, name=name, children=children, **fields)


def block(time, address, size, device=CUDA):
    fields = SimpleNamespace(ptr=address, alloc_size=size, device=device)
    return SimpleNamespace(start_time_ns=time, tag=_EventType.Allocation, extra_fields=fields)


# The profiler has whole blocks, and the backward pass is a root, from a thread of its own.
convolution = call(3, "aten::convolution", block(4, 1, 1024), block(5, 2, 512), block(6, 2, -512))
forward = call(2, "forward", convolution, block(7, 9, 8, torch.device("cpu")))
step = call(1, "step", forward, call(10, "backward"), call(20, "optimizer", block(21, 2, -512)))
gradient = call(
    11, "autograd::engine::evaluate_function: X", block(12, 2, 512), block(13, 1, -1024)
)
history = [
    {"action": "segment_alloc", "addr": 1, "size": 1 << 21},
    *({"action": "alloc", "addr": at, "size": size} for at, size in ((1, 1000), (2, 7), (2, 300))),
]
events = Profile([step, gradient], CUDA).events(history)[1]
assert [(event.size, event.phase, event.is_scratch) for event in events] == [
    (1000, "forward", False),
    (7, "forward", True),
    (-7, "forward", True),
    (300, "backward", False),
    (-1000, "backward", False),
    (-300, "optimizer", False),
], events

with torch.device("meta"):
    tied = torch.nn.Sequential(torch.nn.Embedding(10, 4), torch.nn.Linear(4, 10).bfloat16())
    tied[1].weight = tied[0].weight
    tied[1].bias.requires_grad_(False)
    tied.rnn = torch.nn.LSTM(10, 2)
materialize(tied, "cpu")
assert tied[1].weight is tied[0].weight and tied[0].weight.abs().sum() > 0
assert tied[1].bias.dtype == torch.bfloat16 and not tied[1].bias.requires_grad
assert tied.rnn(torch.ones(3, 10))[0].isfinite().all()

wrapped = RuntimeError("backend='inductor' raised:")
wrapped.__cause__ = RuntimeError(
    "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate`"
)
assert shortage_in(wrapped)[0] == "gpu"
assert shortage_in(MemoryError())[0] == "host"
assert shortage_in(RuntimeError("CUDA error: an illegal memory access was encountered")) is None
