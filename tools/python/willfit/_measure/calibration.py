"""Measures a card's context, cuBLAS's workspace, and cuDNN's by kind of convolution."""

import itertools
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from .._errors import WillfitError
from .gpu import Gpu, statistic
from .host import shortage_in

DEVICE = "cuda"
DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
# A workspace of fixed size would be a large share of a small call, and so no call is small.
INPUT_ELEMENTS = (1 << 22, 1 << 24)
LEAST_BATCH = 2


@dataclass(frozen=True)
class Convolution:
    channels: int
    filters: int
    side: int
    window: int = 3
    stride: int = 1
    groups: int = 1
    is_transposed: bool = False
    axes: int = 2


# An early, a middle and a late layer of common networks, by the kinds that the `cuda` runtime has.
SHAPES = {
    "depthwise": [
        Convolution(32, 32, 112, groups=32),
        Convolution(144, 144, 56, stride=2, groups=144),
        Convolution(384, 384, 14, 7, groups=384),
    ],
    "volume": [Convolution(c, c, side, axes=3) for c, side in ((16, 48), (64, 24), (128, 12))],
    "transposed": [
        Convolution(128, 64, 64, 2, 2, is_transposed=True),
        Convolution(256, 128, 32, 4, 2, is_transposed=True),
        Convolution(512, 256, 8, 4, 2, is_transposed=True),
    ],
    "grouped": [
        Convolution(c, c, side, groups=32) for c, side in ((128, 56), (256, 28), (512, 14))
    ],
    "stem": [Convolution(3, 64, 224), Convolution(3, 64, 224, 7, 2), Convolution(3, 96, 224, 4, 4)],
    "pointwise": [
        Convolution(64, 256, 56, 1),
        Convolution(512, 128, 28, 1),
        Convolution(2048, 512, 7, 1),
    ],
    "strided": [
        Convolution(64, 128, 56, stride=2),
        Convolution(256, 512, 56, 1, 2),
        Convolution(512, 512, 14, stride=2),
    ],
    "spatial": [Convolution(c, c, side) for c, side in ((64, 112), (256, 28), (512, 14))],
}


def borrowed_by(call: Callable[[], Any]) -> int:
    """The most that the call holds beyond its results."""
    torch.cuda.reset_peak_memory_stats()
    results = call()
    borrowed = statistic("requested_bytes.all.peak") - statistic("requested_bytes.all.current")
    del results
    return borrowed


def share_of(shape: Convolution, elements: int, dtype: Any, is_channels_last: bool) -> float:
    """The largest workspace of the call and its two gradients, over the bytes of its tensors."""
    axes = shape.axes
    layouts = {2: torch.channels_last, 3: torch.channels_last_3d}
    layout = layouts[axes] if is_channels_last else torch.contiguous_format

    def zeros(*sizes: int) -> Any:
        return torch.empty(sizes, dtype=dtype, device=DEVICE, memory_format=layout).zero_()

    batch = max(LEAST_BATCH, elements // (shape.channels * shape.side**axes))
    x = zeros(batch, shape.channels, *[shape.side] * axes)
    ends = (shape.channels, shape.filters)
    first, second = ends if shape.is_transposed else ends[::-1]
    weight = zeros(first, second // shape.groups, *[shape.window] * axes)
    stride, padding = [shape.stride] * axes, [(shape.window - 1) // 2] * axes
    rest = (stride, padding, [1] * axes, shape.is_transposed, [0] * axes, shape.groups)

    def forward() -> Any:
        return torch.convolution(x, weight, None, *rest)

    def backward(wanted: list[bool]) -> Callable[[], Any]:
        return lambda: torch.ops.aten.convolution_backward(y, x, weight, None, *rest, wanted)

    y = forward()
    calls = (forward, backward([True, False, False]), backward([False, True, False]))
    return float(max(map(borrowed_by, calls)) / (x.nbytes + weight.nbytes + y.nbytes))


def shares_of(shapes: list[Convolution], dtype: Any, is_channels_last: bool) -> list[float]:
    """Empty if memory was short, since cuDNN then takes a plan that it otherwise would not."""
    shortages = statistic("num_ooms")
    try:
        shares = [share_of(s, n, dtype, is_channels_last) for s in shapes for n in INPUT_ELEMENTS]
    except RuntimeError as error:
        if not shortage_in(error):
            raise
        shares = []
    torch.cuda.empty_cache()
    return shares if statistic("num_ooms") == shortages else []


def usable_dtypes() -> dict[str, Any]:
    has_bf16 = torch.cuda.get_device_properties(0).major >= 8
    return {name: dtype for name, dtype in DTYPES.items() if has_bf16 or name != "bf16"}


def workspaces() -> dict[str, dict[str, float]]:
    found = {}
    for (kind, shapes), (name, dtype), layout in itertools.product(
        SHAPES.items(), usable_dtypes().items(), ("contiguous", "channels_last")
    ):
        if shares := shares_of(shapes, dtype, layout == "channels_last"):
            found[f"{kind}/{name}/{layout}"] = {
                "usual": round(statistics.median(shares), 4),
                "largest": round(max(shares), 4),
            }
    return found


def blas_workspace_bytes() -> int:
    """It stays allocated after a thread's first product, or else is borrowed for each."""
    matrix = torch.zeros(256, 256, device=DEVICE)
    result = torch.empty_like(matrix)
    torch.cuda.reset_peak_memory_stats()
    before = statistic("requested_bytes.all.current")
    torch.mm(matrix, matrix, out=result)
    return statistic("requested_bytes.all.peak") - before


def load_kernels() -> None:
    """CUDA loads a kernel into the context when it first runs, so this trains common layers."""
    nn = torch.nn
    model = nn.Sequential(
        *(nn.Conv2d(3, 64, 3), nn.BatchNorm2d(64), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(2)),
        nn.Linear(225, 64),
        nn.TransformerEncoderLayer(64, 2, 128, activation="gelu", batch_first=True),
    ).to(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters())
    images = torch.rand(4, 3, 32, 32, device=DEVICE)
    labels = torch.zeros(4, 64, dtype=torch.long, device=DEVICE)
    for dtype in usable_dtypes().values():
        is_half = dtype != torch.float32
        with torch.autocast(images.device.type, dtype if is_half else None, enabled=is_half):
            loss = nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()


def calibrate(free_before: int) -> dict[str, Any]:
    gpu = Gpu(free_before)
    blas = blas_workspace_bytes()
    load_kernels()
    found = workspaces()
    torch.cuda.synchronize()
    context = gpu.context_bytes()
    if context is None:
        raise WillfitError("the card's free memory grew meanwhile; try again when it is idle")
    return {"context_bytes": context, "blas_workspace_bytes": blas, "workspaces": found}
