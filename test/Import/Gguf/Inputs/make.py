"""Writes small GGUF headers, sound and not: `make.py FOLDER [--seeds]`."""

import json
import lzma
import struct
import sys
from pathlib import Path

from headers import F16, F32, I32, Q4_0, Q4_K, Q8_0, U16, header, qualified, recorded, string

SIZES = {
    "block_count": 2,
    "context_length": 4096,
    "embedding_length": 256,
    "attention.head_count": 4,
    "attention.head_count_kv": 2,
    "attention.layer_norm_rms_epsilon": 1e-5,
}
KEYS = qualified("llama", SIZES)
TENSORS = {"token_embd.weight": ([256, 1024], Q8_0), "output_norm.weight": ([256], F32)}
for block in range(2):
    for name, tensor in {
        "attn_norm": ([256], F32),
        "attn_q": ([256, 256], Q4_K),
        "attn_k": ([256, 128], Q4_K),
        "attn_v": ([256, 128], Q8_0 if block else Q4_K),
        "attn_output": ([256, 256], Q4_K),
        "ffn_norm": ([256], F32),
        "ffn_gate": ([256, 512], Q4_0),
        "ffn_up": ([256, 512], Q4_0),
        "ffn_down": ([512, 256], F16),
    }.items():
        TENSORS[f"blk.{block}.{name}.weight"] = tensor
TINY = header(KEYS, TENSORS)


def parts(stem, total=None):
    """The first part has the keys alone."""
    items = list(TENSORS.items())
    for number, share in enumerate([[], items[:7], items[7:]]):
        split = {"split.no": U16(number), "split.count": U16(3)}
        split["split.tensors.count"] = I32(total or len(items))
        keys = split if number else KEYS | split
        yield f"{stem}-{number + 1:05}-of-00003", header(keys, dict(share))


def with_key(data):
    return b"GGUF" + struct.pack("<IQQ", 3, 0, 1) + string("k") + data


def files():
    hostile = 'a")\nrequire False #\x1b[31m'
    yield from parts("split")
    yield from parts("mixed", total=99)
    yield from list(parts("lost"))[:2]
    yield from {
        "tiny": TINY,
        "version2": header(KEYS, TENSORS, version=2),
        "words": header(KEYS | {"tokenizer.ggml.tokens": ["word"] * 200_000}, TENSORS),
        "hostile": header(
            qualified(hostile, SIZES) | {"general.name": hostile},
            TENSORS | {f"blk.0.{hostile}": ([32, 2], F32), b"\xff output": ([8], F16)},
        ),
        "misfit": header(KEYS, TENSORS | {"blk.1.attn_q.weight": ([256, 384], Q4_K)}),
        "towers": header(KEYS, TENSORS | {"v.blk.0.attn_q.weight": ([64, 64], F16)}),
        "renamed": next(parts("split"))[1],
        "projector": header({"general.architecture": "clip"}, {"mm.0.weight": ([64, 256], F16)}),
        "adapter": header(KEYS | {"general.type": "adapter"}, TENSORS),
        "imatrix": header({"general.type": "imatrix"}, {"a.in_sum2": ([8], F32)}),
        "vocabulary": header(KEYS, {}),
        "empty": b"",
        "short": TINY[:500],
        "version1": header(KEYS, TENSORS, version=1),
        "big-endian": b"GGUF" + struct.pack(">IQQ", 3, 1, 1),
        "many": b"GGUF" + struct.pack("<IQQ", 3, 2**62, 0),
        "long-text": with_key(struct.pack("<IQ", 8, 2**64 - 1)),
        "long-array": with_key(struct.pack("<IIQ", 9, 10, 2**61)),
        "zeros": b"GGUF" + struct.pack("<IQQ", 3, 9, 9) + bytes(1000),
        "huge": header(KEYS, TENSORS | {"w": ([2**32, 2**32], F32)}),
        "fork": header(KEYS, TENSORS | {"w": ([256], 137)}),
        "ragged": header(KEYS, TENSORS | {"w": ([100], Q4_K)}),
        "deep": header(KEYS | {"llama.block_count": 10**9}, TENSORS),
        "shallow": header(KEYS | {"llama.block_count": 3}, TENSORS),
    }.items()


def seeds():
    """Each recorded architecture, cut to its first blocks."""
    cases = json.loads(lzma.decompress(Path(__file__).with_name("recorded.json.xz").read_bytes()))
    for name, case in cases.items():
        case["keys"]["block_count"] = 4
        case["shapes"] = {
            tensor: shape
            for tensor, shape in case["shapes"].items()
            if not tensor.startswith("blk.") or int(tensor.split(".")[1]) < 4
        }
        yield "seed-" + name.replace("/", "-"), header(*recorded(case))


def main(folder, *flags):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, data in [*files(), *(seeds() if flags else [])]:
        Path(folder, name + ".gguf").write_bytes(data)


if __name__ == "__main__":
    main(*sys.argv[1:])
