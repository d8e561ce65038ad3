"""Small GGUF models, as headers. gguf_models.py FOLDER writes an Ollama store there."""

import functools
import hashlib
import json
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "Import" / "Gguf" / "Inputs"))
from headers import F16, F32, Q4_0, Q8_0, U16, header, qualified

WIDTH, VOCAB = 1024, 32768
KEYS = qualified(
    "llama",
    {
        "block_count": 1,
        "context_length": 32768,
        "embedding_length": WIDTH,
        "feed_forward_length": WIDTH,
        "attention.head_count": 8,
        "attention.layer_norm_rms_epsilon": 1e-5,
    },
)
PROJECTOR = header(
    {"general.architecture": "clip", "general.type": "mmproj"},
    {"mm.0.weight": ((WIDTH, WIDTH), F16)},
)


def tensors(kind):
    """(2 x 32768 + 7 x 1024) x 1024 = 74,448,896 weights of that type, and 3,072 of f32."""
    square = ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]
    norms = ["blk.0.attn_norm", "blk.0.ffn_norm", "output_norm"]
    return (
        {f"{name}.weight": ((WIDTH, VOCAB), kind) for name in ("token_embd", "output")}
        | {f"blk.0.{name}.weight": ((WIDTH, WIDTH), kind) for name in square}
        | {f"{name}.weight": ((WIDTH,), F32) for name in norms}
    )


def model(kind, padding=0):
    return header(KEYS | {"tokenizer.chat_template": "x" * padding}, tensors(kind))


def part(index):
    items = list(tensors(F16).items())
    keys = {"split.no": U16(index), "split.count": U16(2), "split.tensors.count": len(items)}
    return header((KEYS if index == 0 else {}) | keys, dict(items[index::2]))


@functools.cache
def gguf_files(repository):
    one = {"m-Q4_0.gguf": model(Q4_0)}
    several = one | {
        "m.Q8_0.gguf": model(Q8_0),
        "F16/m-F16-00001-of-00002.gguf": part(0),
        "F16/m-F16-00002-of-00002.gguf": part(1),
        "m-Q2_K.gguf": b"<html>Log in</html>",
        "imatrix.gguf": b"none",
    }
    long = {"m-Q4_0.gguf": model(Q4_0, 3 << 20)}
    return {
        "tiny-GGUF": several,
        "long-GGUF": long,
        "whole-GGUF": long,
        "unlisted-GGUF": one,
        "shifted-GGUF": one,
        "short-GGUF": {"m-Q4_0.gguf": model(Q4_0)[:-9]},
        "vision-GGUF": one | {"mmproj-F16.gguf": PROJECTOR, "mmproj-F32.gguf": b"none"},
        "plain": one,
    }.get(repository, {})


def write_store(store):
    def write(name, **layers):
        listed = []
        for kind, data in layers.items():
            digest = hashlib.sha256(data).hexdigest()
            (store / "blobs" / f"sha256-{digest}").write_bytes(data)
            media = f"application/vnd.ollama.image.{kind}"
            listed.append({"mediaType": media, "digest": f"sha256:{digest}"})
        path = store / "manifests" / "registry.ollama.ai" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({"layers": listed}))
        return path

    (store / "blobs").mkdir(parents=True)
    write("library/tiny/latest", model=model(Q4_0), template=b"{{ .Prompt }}")
    write("library/tiny/1b-Q8_0", model=model(Q8_0), params=b'{"num_ctx": 2048, "stop": ["a"]}')
    write("me/vision/v1", model=model(Q4_0), projector=PROJECTOR)
    write("library/cloud/latest")
    write("library/text/latest", model=b"model M {}")
    write("library/broken/latest").write_text("{")
    escaping = {"mediaType": "application/vnd.ollama.image.model", "digest": "sha256:../../x"}
    write("library/escaping/latest").write_text(json.dumps({"layers": [escaping]}))
    (store / "m-Q4_0.gguf").write_bytes(model(Q4_0))
    (store / "projector.gguf").write_bytes(PROJECTOR)


if __name__ == "__main__":
    write_store(Path(sys.argv[1]))
