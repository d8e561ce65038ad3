"""Builds checkpoint folders of a small Llama, and checks what is read from each."""

import json
import math
import struct
import subprocess
from pathlib import Path
from typing import Any

Json = dict[str, Any]
LLAMA: Json = {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "dtype": "float16"}
LLAMA |= {"hidden_size": 128, "intermediate_size": 384, "num_hidden_layers": 2}
LLAMA |= {"num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": 1024}
BLOCK = {"self_attn.q_proj": [128, 128], "self_attn.k_proj": [64, 128]}
BLOCK |= {"self_attn.v_proj": [64, 128], "self_attn.o_proj": [128, 128]}
BLOCK |= {"mlp.gate_proj": [384, 128], "mlp.up_proj": [384, 128], "mlp.down_proj": [128, 384]}
BLOCK |= {"input_layernorm": [128], "post_attention_layernorm": [128]}
SHAPES = {f"model.layers.{i}.{name}.weight": shape for i in (0, 1) for name, shape in BLOCK.items()}
SHAPES |= {"model.embed_tokens.weight": [1024, 128], "lm_head.weight": [1024, 128]}
SHAPES |= {"model.norm.weight": [128]}
# The 14 matrices of the blocks, their inputs, and the bytes of the rest.
PACKED, INPUTS, REST = 393_216, 2304, 525_568
WHOLE = REST + 2 * PACKED


def folder(name: str, files: dict[str, Any]) -> str:
    for path, contents in files.items():
        Path(name, path).parent.mkdir(parents=True, exist_ok=True)
        data = contents if isinstance(contents, bytes) else json.dumps(contents).encode()
        Path(name, path).write_bytes(data)
    return name


def run(*words: str) -> str:
    done = subprocess.run(["willfit", *words], capture_output=True, text=True, check=False)
    assert done.returncode in (0, 1, 2), done
    return done.stdout + done.stderr


def report(model: str, *flags: str) -> Json:
    answer = run(model, "-D", "seq=8", "--device", "h100-80gb", "--format", "json", *flags)
    [scenario] = json.loads(answer)["scenarios"]
    return {"text": answer, "verdict": scenario["device"]["verdict"]} | dict(scenario)


def safetensors(
    shapes: dict[str, list[int]], dtype: str = "F16", fill: Json | None = None
) -> bytes:
    """The header alone, unless `fill` is given: the byte of each tensor that is not zeros."""
    header: Json = {"__metadata__": {"format": "pt"}}
    data, end = b"", 0
    for name, shape in shapes.items():
        size = math.prod(shape) * (4 if dtype == "F32" else 2)
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [end, end + size]}
        end += size
        data += b"" if fill is None else bytes([fill.get(name, 0)]) * size
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def check_quantization() -> None:
    modelopt = {"quant_algo": "FP8", "exclude_modules": ["lm_head"]}
    saved_on_windows = b"\xef\xbb\xbf" + b'{\r\n"bits": 4,\r\n"group_size": 64\r\n}\r\n'
    zeros_and_scales = PACKED // 64 * 5 // 2
    for index, (name, keys, expected) in enumerate(
        [
            ("quantize_config.json", saved_on_windows, PACKED // 2 + zeros_and_scales + 4 * INPUTS),
            ("quant_config.json", {"w_bit": 4, "q_group_size": 64}, PACKED // 2 + zeros_and_scales),
            ("hf_quant_config.json", {"quantization": modelopt}, PACKED + 14 * 8),
            (
                "hf_quant_config.json",
                {"quantization": modelopt | {"quant_algo": "NVFP4"}},
                PACKED * 9 // 16 + 14 * 8,
            ),
        ]
    ):
        model = folder(f"quantized{index}", {"config.json": LLAMA, name: keys})
        assert report(model)["parameter_bytes"] == REST + expected, name
    assert report("quantized2/config.json")["parameter_bytes"] == REST + PACKED + 14 * 8
    folder("quantized2", {"other.json": LLAMA})
    assert report("quantized2/other.json")["parameter_bytes"] == WHOLE
    for broken in (b"{", b"[]", b'{"bits": "four"}'):
        got = report(folder("broken", {"config.json": LLAMA, "quantize_config.json": broken}))
        assert got["parameter_bytes"] == WHOLE, broken
        assert "`quantize_config.json` is not applied" in got["text"], broken


def check_adapters() -> None:
    saved: Json = {"peft_type": "LORA", "task_type": "CAUSAL_LM", "r": 4, "lora_alpha": 16}
    saved |= {"target_modules": ["q_proj", "v_proj"], "rank_pattern": {"v_proj": 24}}
    saved |= {"base_model_name_or_path": "base", "inference_mode": True, "loftq_config": {}}
    saved |= {"layer_replication": None, "use_dora": False, "peft_version": "0.18.1"}
    trained = 2 * (4 * (128 + 128) + 24 * (128 + 64))
    folder("base", {"config.json": LLAMA})

    def adapter(**keys: Any) -> str:
        return folder("adapter", {"adapter_config.json": saved | keys})

    cached = "home/hub/models--org--base"
    folder(cached, {"refs/main": b"a" * 40, f"snapshots/{'a' * 40}/config.json": LLAMA})
    for words in (
        [adapter()],
        ["base", "--lora", "adapter"],
        ["base", "--lora", "adapter/adapter_config.json"],
    ):
        got = report(*words)
        assert (got["trainable_parameters"], got["verdict"]) == (trained, "fits"), words
    for base in ("../base", "org/base"):
        assert report(adapter(base_model_name_or_path=base))["trainable_parameters"] == trained
    rows = run("sweep", "base", "-D", "seq=8", "--vary", "lora=adapter,None", "--format", "jsonl")
    assert json.loads(rows.splitlines()[0])["trainable_parameters"] == trained, rows

    # The task picks the head, which is trained: 128 weights for each of two labels.
    got = report(adapter(task_type="SEQ_CLS", modules_to_save=["classifier", "score"]))
    assert got["trainable_parameters"] == trained + 256 and "warning" not in got["text"]
    for key, value in {"layer_replication": [[0, 2], [0, 2]], "next_years_key": 3}.items():
        got = report(adapter(**{key: value}))
        assert got["verdict"] != "fits" and f"`{key}` is not counted" in got["text"], key
    assert report(adapter(next_years_key=None))["verdict"] == "fits"

    assert "must be `LORA`" in run(adapter(peft_type="IA3"))
    assert "must be a positive integer" in run(adapter(r=None))
    assert "names no base model" in run(adapter(base_model_name_or_path=None))
    assert "its base model is not at hand" in run(adapter(base_model_name_or_path="org/absent"))
    assert "has no `config.json`" in run(adapter(base_model_name_or_path="adapter"))
    assert "adapter_config.json" in run("base", "--lora", "base")
    assert "a rank must be from 1" in run(adapter(rank_pattern={"v_proj": 0}))


def check_weights() -> None:
    count = 0

    def outcome(files: dict[str, Any], **keys: Any) -> str:
        nonlocal count
        count += 1
        got = report(folder(f"weights{count}", {"config.json": LLAMA | keys} | files))
        for word in ("more than", "less than", "not checked"):
            if word in got["text"]:
                return word + ("" if got["verdict"] == "fits" else ", doubt")
        return str(got["verdict"])

    def single(shapes: dict[str, list[int]], **options: Any) -> dict[str, Any]:
        return {"model.safetensors": safetensors(shapes, **options)}

    def index(shapes: dict[str, list[int]]) -> dict[str, Any]:
        places = {name: f"{'layers' in name}.safetensors" for name in shapes}
        total = 2 * sum(map(math.prod, shapes.values()))
        keys = {"metadata": {"total_size": total}, "weight_map": places}
        return {"model.safetensors.index.json": keys}

    def shards(shapes: dict[str, list[int]]) -> dict[str, Any]:
        return index(shapes) | {
            f"{side}.safetensors": safetensors(
                {name: shape for name, shape in shapes.items() if ("layers" in name) == side}
            )
            for side in (False, True)
        }

    extra = SHAPES | {"model.layers.2.mlp.up_proj.weight": [384, 128]}
    for form in (single, shards, index):
        assert outcome(form(SHAPES)) == "fits", form
        assert outcome(form(extra)) == "more than, doubt", form
    assert outcome(single(SHAPES), num_hidden_layers=3) == "less than"
    # Loading casts the weights, and drops a block for multi-token prediction.
    assert outcome(single(SHAPES, dtype="F32")) == "fits"
    assert outcome(shards(extra), num_nextn_predict_layers=1) == "fits"
    assert outcome(index(extra), num_nextn_predict_layers=1) == "more than"
    # A head that differs from the embedding stays, whatever the config says.
    assert outcome(single(SHAPES, fill={}), tie_word_embeddings=True) == "fits"
    own_head = single(SHAPES, fill={"lm_head.weight": 1})
    assert outcome(own_head, tie_word_embeddings=True) == "more than, doubt"
    # The config says that it is quantized, and the weights are not.
    gptq = {"quant_method": "gptq"}
    assert outcome(single(SHAPES), quantization_config=gptq) == "more than, doubt"

    assert outcome({"model.safetensors": b"version https://git-lfs.github.com/spec/v1\n"}) == "fits"
    for damaged in (
        b"",
        b"\xff" * 20,
        safetensors(SHAPES)[:100],
        struct.pack("<Q", 7) + b'{"a":1}',
    ):
        assert outcome({"model.safetensors": damaged}) == "not checked", damaged

    untyped = {"config.json": LLAMA | {"dtype": None}}
    assert report(folder("untyped", untyped))["parameter_bytes"] == 2 * WHOLE
    assert report(folder("untyped", single(SHAPES, dtype="BF16")))["parameter_bytes"] == WHOLE


check_quantization()
check_adapters()
check_weights()
