"""Writes small ONNX files with no library: make.py FOLDER, or make.py --large FILE GIB."""

import struct
import sys
from pathlib import Path

F32, U8, I8, I64, F16 = 1, 2, 3, 7, 10


def varint(number):
    number &= 2**64 - 1
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(tag, *values):
    def one(value):
        if isinstance(value, int):
            return varint(tag << 3) + varint(value)
        if isinstance(value, float):
            return varint(tag << 3 | 5) + struct.pack("<f", value)
        data = value.encode() if isinstance(value, str) else value
        return varint(tag << 3 | 2) + varint(len(data)) + data

    return b"".join(map(one, values))


def weight(name, *dims, dtype=F32):
    """Its data is in a file that does not exist."""
    place = field(13, field(1, "location") + field(2, "absent.bin")) + field(14, 1)
    return field(1, *dims) + field(2, dtype) + field(8, name) + place


def known(name, values):
    dims, values = ([len(values)], values) if isinstance(values, list) else ([], [values])
    dtype, code = (F32, "f") if isinstance(values[0], float) else (I64, "q")
    data = struct.pack(f"<{len(values)}{code}", *values)
    return field(1, *dims) + field(2, dtype) + field(8, name) + field(9, data)


def info(name, *axes, dtype=F32):
    shape = field(1, *(field(1 if isinstance(axis, int) else 2, axis) for axis in axes))
    return field(1, name) + field(2, field(1, field(1, dtype) + (field(2, shape) if axes else b"")))


def attribute(name, value):
    if isinstance(value, dict):
        return field(1, name) + field(21, value["from"])
    tag = {int: 3, float: 2, str: 4, bytes: 6, list: 8}[type(value)]
    return field(1, name) + field(tag, *(value if tag == 8 else [value]))


def node(text, name="", **attributes):
    """`y = domain:Type a b`."""
    sides = (["" if each == "_" else each for each in side.split()] for side in text.split("="))
    outputs, (kind, *inputs) = sides
    domain, _, kind = kind.rpartition(":")
    rest = field(5, *(attribute(*each) for each in attributes.items())) + field(7, domain)
    return field(1, *inputs) + field(2, *outputs) + field(3, name) + field(4, kind) + rest


def graph(inputs, nodes, weights=(), outputs=None, values=()):
    ends = field(11, *inputs) + field(12, *(outputs or [info("y")]))
    return field(1, *nodes) + field(5, *weights) + ends + field(13, *values)


def model(*parts, functions=(), **more):
    opset = field(8, field(2, 18))
    return field(1, 10) + field(7, graph(*parts, **more)) + opset + field(25, *functions)


def function(name, inputs, nodes):
    return field(1, name) + field(4, *inputs) + field(5, "r") + field(7, *nodes) + field(10, "my")


ROW = [info("x", "N", 8)]
RELU = [node("y = Relu x")]
SQUARE = [weight("fc.weight", 8, 8)]


def flat():
    """Three residual blocks that only their weights' names tell apart."""
    nodes, weights = [], []
    for i in range(3):
        last = f"h{i}"
        for part in "abcd":
            weights.append(weight(f"stage_{i}_{part}.weight", 8, 8))
            nodes.append(node(f"{part}{i} = MatMul {last} stage_{i}_{part}.weight"))
            nodes.append(node(f"r{part}{i} = Relu {part}{i}"))
            last = f"r{part}{i}"
        nodes.append(node(f"h{i + 1} = Add {last} h{i}"))
    return model([info("h0", "N", 8)], nodes, weights, [info("h3")])


def channels_last():
    """As tf2onnx writes a Keras model."""
    kernel = "net/stem/Conv2D/ReadVariableOp:0"
    nodes = [
        node("a = Transpose image:0", "net/stem/BiasAdd__6", perm=[0, 3, 1, 2]),
        node(f"b = Conv a {kernel}", "net/stem/BiasAdd", strides=[2, 2], pads=[0, 0, 1, 1]),
        node("c = MaxPool b", "net/pool/MaxPool", kernel_shape=[3, 3], auto_pad="SAME_UPPER"),
        node("d = Transpose c", "Transpose__9", perm=[0, 2, 3, 1]),
        node("e = Reshape d flat", "net/flatten/Reshape"),
        node("y = MatMul e kernel", "net/head/MatMul"),
    ]
    weights = [weight(kernel, 4, 3, 3, 3), known("flat", [-1, 1024]), weight("kernel", 1024, 10)]
    return model([info("image:0", "unk__1", 32, 32, 3)], nodes, weights)


def control():
    """A function that is called twice, a branch on a size, and a loop of three trips."""
    body = [node("p = MatMul a w"), node("r = Softmax p", axis={"from": "along"})]
    chosen = graph([], [node("t = Concat v v", axis=1)], outputs=[info("t")])
    other = graph([], [node("u = Relu v")], outputs=[info("u")])
    trip = graph(
        [info("i"), info("go"), info("s")],
        [node("next = Concat s x", axis=1)],
        outputs=[info("go"), info("next")],
    )
    nodes = [
        node("h = my:Mix x first", "one", along=1),
        node("v = my:Mix h second", "two", along=1),
        node("width = Shape v", start=1),
        node("is = Equal width eight"),
        node("wide = If is", then_branch=chosen, else_branch=other),
        node("y = Loop three _ wide", body=trip),
    ]
    weights = [
        weight("first", 8, 8),
        weight("second", 8, 8),
        known("eight", [8]),
        known("three", 3),
    ]
    return model(ROW, nodes, weights, functions=[function("Mix", ["a", "w"], body)])


def decoder():
    """The mask's length is the sum of two other dims, and the file does not say so."""
    inputs = [
        info("new", "B", "seq", 8),
        info("old", "B", "past", 8),
        info("mask", "B", "total", 1),
    ]
    return model(inputs, [node("all = Concat old new", axis=1), node("y = Mul all mask")])


def fused():
    nodes = [
        node("a _ _ s = com.microsoft:SkipSimplifiedLayerNormalization x x norm.weight"),
        node("q = com.microsoft:MatMulNBits a packed scales", K=32, N=64, bits=4, block_size=32),
        node("y k v = com.microsoft:GroupQueryAttention q", num_heads=4, kv_num_heads=2),
    ]
    weights = [
        weight("norm.weight", 32),
        weight("packed", 64, 1, 16, dtype=U8),
        weight("scales", 64),
    ]
    return model([info("x", "B", "seq", 32)], nodes, weights, [info("y"), info("k")])


def quantized():
    nodes = [node("w = DequantizeLinear q scale", axis=1), node("y = MatMul x w")]
    return model(ROW, nodes, [weight("q", 8, 100, dtype=I8), weight("scale", 100)])


def nested(depth):
    """A graph in an attribute that nothing reads, `depth` times over."""
    inner = graph([info("x", 1)], [], outputs=[info("x", 1)])
    for _ in range(depth - 1):
        inner = field(1, node("y = Relu x", body=inner))
    return model(ROW, [node("y = Relu x", body=inner)])


def listed(name, values):
    """Each element is a field of its own, and a negative one takes the most room there is."""
    return field(1, len(values)) + field(2, I64) + field(8, name) + field(7, *values)


CUSTOM = [node("h = acme:Magic x"), node("y = MatMul h fc.weight")]


def detector():
    """Pads to a multiple of 32 in floats, as torchvision does, and keeps 7 boxes for each class."""
    nodes = [
        node("sides = Shape x", start=2),
        node("real = Cast sides", to=F32),
        node("longest = ReduceMax real"),
        node("blocks = Div longest stride"),
        node("whole = Ceil blocks"),
        node("wanted = Mul whole stride"),
        node("side = Cast wanted", to=I64),
        node("after = Sub side sides"),
        node("pads = Concat before after", axis=0),
        node("y = Pad x pads"),
        node("kept = NonMaxSuppression boxes scores most"),
    ]
    inputs = [info("x", 1, 3, 40, 50), info("boxes", 1, 90, 4), info("scores", 1, 5, 90)]
    weights = [known("stride", 32.0), known("before", [0] * 6), known("most", [7])]
    return model(inputs, nodes, weights, [info("y"), info("kept", dtype=I64)])


FILES = {
    "detector": detector(),
    "flat": flat(),
    "channels-last": channels_last(),
    "control": control(),
    "decoder": decoder(),
    "fused": fused(),
    "quantized": quantized(),
    "tied": model(
        ROW, [node("h = MatMul x w"), node("y = Gemm h w", transB=1)], [weight("w", 8, 5)]
    ),
    "half": model(
        [info("x", 4, 8, dtype=F16)], [node("y = MatMul x w")], [weight("w", 8, 5, dtype=F16)]
    ),
    "scaled": model(
        [info("x", "N", 3, "height", "width")],
        [node("y = Resize x _ scales")],
        [known("scales", [1.0, 1.0, 0.5, 2.0])],
    ),
    "custom": model(ROW, CUSTOM, SQUARE, values=[info("h", "N", 5, 8)]),
    "shapeless": model(ROW, CUSTOM, SQUARE),
    "mismatch": model(ROW, [node("y = MatMul x w", "head")], [weight("w", 9, 5)]),
    "undefined": model(ROW, [node("y = Add x ghost")]),
    "declared": model(ROW, RELU, outputs=[info("y", "N", 9)]),
    "short": model(ROW, RELU, [field(1, 3) + known("w", [1.0, 2.0])]),
    "recursive": model(
        ROW, [node("y = my:Me x")], functions=[function("Me", ["a"], [node("r = my:Me a")])]
    ),
    "short-large": model(ROW, RELU, [field(1, 2) + known("w", [1.0] * 1000)]),
    "deepest": nested(64),
    "too-deep": nested(65),
    "garbled": model(ROW, RELU) + field(8, b"\x0f"),
    "listed": model(
        ROW,
        [node("picked = Gather sizes last"), node("y = Reshape x picked")],
        [listed("sizes", [-1] * 255 + [2]), listed("last", [0, 255])],
    ),
    "truncated": flat()[:500],
}


def write_large(path, gibibytes):
    """A chain of 1 GiB matrices, whose data are holes in the file."""
    size, count = 2**30, int(gibibytes)
    nodes = [node(f"h{i + 1} = MatMul h{i} w{i}") for i in range(count)]
    rest = graph([info("h0", "N", 2**14)], nodes, outputs=[info(f"h{count}")])
    heads = []
    for i in range(count):
        head = field(1, 2**14, 2**14) + field(2, F32) + field(8, f"w{i}") + b"\x4a" + varint(size)
        heads.append(b"\x2a" + varint(len(head) + size) + head)
    with open(path, "wb") as file:
        length = len(rest) + sum(len(head) + size for head in heads)
        file.write(field(1, 10) + b"\x3a" + varint(length) + rest)
        for head in heads:
            file.write(head)
            file.seek(size, 1)
        file.write(field(8, field(2, 18)))


if sys.argv[1] == "--large":
    write_large(*sys.argv[2:])
else:
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    for stem, data in FILES.items():
        Path(sys.argv[1], f"{stem}.onnx").write_bytes(data)
