"""Seeded random convolutions of the sizes that networks have, and the workspaces that they take."""

import random
from collections.abc import Iterator
from typing import Any

import torch

Json = dict[str, Any]
DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16, "f64": torch.float64}
WIDTHS = [16, 24, 32, 40, 64, 64, 96, 128, 128, 192, 256, 256, 320, 512, 512, 768, 1024, 2048]
SIDES = {1: [100, 512, 3000, 16000], 2: [7, 8, 14, 16, 19, 28, 32, 56, 64, 112, 128, 224, 320]}
SIDES[3] = [4, 8, 16, 24, 32, 64]
FORMS = ["plain"] * 6 + ["point"] * 3 + ["strided"] * 3
FORMS += ["stem", "stem", "depthwise", "depthwise", "grouped", "transposed", "transposed", "odd"]
MOST_ELEMENTS = 1 << 27
MOST_PRODUCTS = 1 << 38


def draw(rng: random.Random) -> Json | None:
    form, axes = rng.choice(FORMS), rng.choice([1, 2, 2, 2, 2, 2, 2, 3])
    channels = rng.choice(WIDTHS)
    filters = rng.choice([channels, channels, 2 * channels, channels // 2, rng.choice(WIDTHS)])
    window, stride, groups, dilation = rng.choice([3, 3, 3, 3, 5, 7]), 1, 1, 1
    if form == "plain":
        dilation = rng.choice([1] * 7 + [2])
    elif form == "point":
        window = 1
    elif form == "strided":
        window, stride = rng.choice([1, 2, 3, 3, 4]), 2
    elif form == "stem":
        channels, filters = rng.choice([1, 3, 3, 3, 4]), rng.choice([16, 32, 64, 96, 768])
        window, stride = rng.choice([(3, 1), (3, 2), (5, 1), (7, 2), (4, 4), (11, 4), (16, 16)])
    elif form == "depthwise":
        filters, groups, stride = channels, channels, rng.choice([1, 1, 2])
    elif form == "grouped":
        filters, groups, stride = channels, rng.choice([2, 4, 8, 32]), rng.choice([1, 1, 2])
    elif form == "transposed":
        window, stride = rng.choice([(2, 2), (4, 2), (3, 2), (3, 1)])
    else:
        filters, window = rng.choice([1, 2, 3, 10, 21, 85, 255]), rng.choice([1, 3])
        channels += rng.choice([0, 0, 3])
    side, batch = rng.choice(SIDES[axes]), rng.choice([1, 2, 8, 16, 32, 50, 64, 128, 256, 600])
    after = side * stride if form == "transposed" else side // stride
    largest = batch * max(channels * side**axes, filters * after**axes)
    weights = channels * filters // groups * window**axes
    products = weights * batch * min(side, after) ** axes
    if channels % groups or side < window or not 1 << 19 <= largest <= MOST_ELEMENTS:
        return None
    if weights > MOST_ELEMENTS // 4 or products > MOST_PRODUCTS:
        return None
    dtype = rng.choice(["f32"] * 4 + ["f16", "f16", "bf16", "bf16"])
    return {
        "input": [batch, channels, *[side] * axes],
        "filters": filters,
        "window": window,
        "stride": stride,
        "padding": 0 if window == stride else dilation * (window - 1) // 2,
        "dilation": dilation,
        "groups": groups,
        "transposed": form == "transposed",
        "dtype": dtype,
        "channels_last": axes == 2 and rng.random() < 0.35,
        # Without TF32, cuDNN chooses among the plans that a card without tensor cores has.
        "tf32": dtype != "f32" or rng.random() < 0.7,
    }


def convolutions(first: int, count: int) -> Iterator[Json]:
    for number in range(first, first + count):
        rng = random.Random(number)
        while not (drawn := draw(rng)):
            pass
        yield {"id": f"convolution {number}", "convolution": drawn, "shares": True}


def workspaces_of(call: Json, device: str) -> Json:
    """What the forward call, the input's gradient and the weight's each borrow."""
    from willfit._measure.calibration import borrowed_by

    axes = len(call["input"]) - 2
    layout = torch.channels_last if call["channels_last"] else torch.contiguous_format
    torch.backends.cudnn.allow_tf32 = call["tf32"]

    def empty(*sizes: int) -> torch.Tensor:
        return torch.empty(sizes, dtype=DTYPES[call["dtype"]], device=device, memory_format=layout)

    ends = (call["input"][1], call["filters"])
    first, second = ends if call["transposed"] else ends[::-1]
    x, weight = (
        empty(*call["input"]),
        empty(first, second // call["groups"], *[call["window"]] * axes),
    )
    rest = [[call[key]] * axes for key in ("stride", "padding", "dilation")]
    rest += [call["transposed"], [0] * axes, call["groups"]]
    y = torch.convolution(x, weight, None, *rest)
    gradient = torch.ops.aten.convolution_backward
    return {
        "tensors": [x.nbytes, weight.nbytes, y.nbytes],
        "workspaces": [
            borrowed_by(lambda: torch.convolution(x, weight, None, *rest)),
            borrowed_by(lambda: gradient(y, x, weight, None, *rest, [True, False, False])),
            borrowed_by(lambda: gradient(y, x, weight, None, *rest, [False, True, False])),
        ],
    }


def scenario_of(call: Json) -> Json:
    """The same call as a model and its flags."""
    batch, *sizes = call["input"]
    layer = f"Conv{'Transpose' * call['transposed']}{len(sizes) - 1}d"
    options = ", ".join(f"{key}={call[key]}" for key in ("stride", "padding", "dilation", "groups"))
    source = f"""model M {{
  input x: f32{[-1, *sizes]}
  output x |> {layer}(_, {call["filters"]}, {call["window"]}, {options}, bias=False)
}}
"""
    flags = ["--batch", str(batch), "--dtype", call["dtype"]]
    return {
        "source": source,
        "flags": flags + ["--memory-format=channels_last"] * call["channels_last"],
    }
