"""Writes a header as large as real ones, and one past each limit, in the working folder."""

from pathlib import Path

from headers import F32, Q8_0, U16, header
from make import KEYS, TENSORS


def write_parts(stem, count, keys, tensors):
    items = list(tensors.items())
    for number in range(count):
        split = {"split.no": U16(number), "split.count": U16(count)}
        data = header(split if number else keys | split, dict(items[number::count]))
        Path(f"{stem}-{number + 1:05}-of-{count:05}.gguf").write_bytes(data)


def vectors(prefix, count):
    return TENSORS | {f"{prefix}{number}": ([8], F32) for number in range(count)}


WORDS, BLOCKS = 262_144, 230
deep = {"token_embd.weight": ([256, WORDS], Q8_0), "output_norm.weight": ([256], F32)}
for name, tensor in TENSORS.items():
    if name.startswith("blk.0."):
        deep |= {name.replace("0", str(block)): tensor for block in range(BLOCKS)}
vocabulary = {"tokenizer.ggml.tokens": ["word"] * WORDS, "llama.block_count": BLOCKS}
write_parts("large", 50, KEYS | vocabulary, deep)
write_parts("many", 2, KEYS, vectors("w", 65_536))
for stem, data in {
    "keys": header({f"k{number}": 1 for number in range(65_537)}, {}),
    "name": header(KEYS, {"w" * 1025: ([8], F32)}),
    "axes": header(KEYS, {"w": ([2] * 5, F32)}),
    "block-names": header(KEYS, vectors("blk.0.w", 257)),
    "names": header(KEYS, vectors("w", 5001)),
}.items():
    Path(f"{stem}.gguf").write_bytes(data)
