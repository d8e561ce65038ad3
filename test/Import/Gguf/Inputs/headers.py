"""Writes GGUF headers. A tensor is its shape, in the file's order, and the number of its type."""

import math
import struct

F32, F16, Q4_0, Q8_0, Q4_K = 0, 1, 2, 8, 12
BLOCKS = {F32: (1, 4), F16: (1, 2), Q4_0: (32, 18), Q8_0: (32, 34), Q4_K: (256, 144)}
ALIGNMENT = 32


class U16(int):
    pass


class I32(int):
    pass


def string(text):
    data = text if isinstance(text, bytes) else text.encode()
    return struct.pack("<Q", len(data)) + data


def value(item):
    """The number of its type, and its bytes."""
    if isinstance(item, str):
        return 8, string(item)
    if isinstance(item, list):
        items = [value(each) for each in item]
        return 9, struct.pack("<IQ", items[0][0], len(items)) + b"".join(data for _, data in items)
    number, code = {bool: (7, "?"), int: (4, "I"), float: (6, "f"), U16: (2, "H"), I32: (5, "i")}[
        type(item)
    ]
    return number, struct.pack("<" + code, item)


def size_of(shape, kind):
    elements, size = BLOCKS.get(kind, (1, 1))
    return math.prod(shape) // elements * size


def padded(size):
    return -(-size // ALIGNMENT) * ALIGNMENT


def header(keys, tensors, version=3):
    parts = [b"GGUF", struct.pack("<IQQ", version, len(tensors), len(keys))]
    for key, item in keys.items():
        number, data = value(item)
        parts += [string(key), struct.pack("<I", number), data]
    offset = 0
    for name, (shape, kind) in tensors.items():
        parts += [string(name), struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, kind, offset)]
        offset = (offset + padded(size_of(shape, kind))) % 2**64
    return b"".join(parts)


def write_sparse(path, keys, tensors):
    """A whole file, whose data takes no room on the disk."""
    data = header(keys, tensors)
    with open(path, "wb") as file:
        file.write(data)
        file.truncate(padded(len(data)) + sum(padded(size_of(*each)) for each in tensors.values()))


def qualified(architecture, keys):
    general = {"general.architecture": architecture, "tokenizer.ggml.model": "none"}
    return general | {
        key if key.startswith("xielu") else f"{architecture}.{key}": item
        for key, item in keys.items()
    }


def stored(shapes):
    """Matrices are f16, and the rest f32, as conversion leaves them."""
    exact = ("norm", "conv", "ffn_gate_inp", "position_embd")
    return {
        name: (
            shape,
            F16
            if len(shape) > 1 and name.endswith("weight") and not any(e in name for e in exact)
            else F32,
        )
        for name, shape in shapes.items()
    }


def recorded(case):
    """The keys and tensors of a case of recorded.json.xz."""
    return qualified(case["architecture"], case["keys"]), stored(case["shapes"])
