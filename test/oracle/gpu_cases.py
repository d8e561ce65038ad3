"""What `gpu.py` runs on a GPU, in groups. The rules were not written with `unseen` ones in view."""

import itertools
import json
import shlex
from collections.abc import Callable, Iterator
from typing import Any

import fuzz
import single_operators
import stages
from gpu_convolutions import convolutions

Json = dict[str, Any]
Cases = Iterator[Json]


def case(name: str, source: str | Json, flags: str, **more: Any) -> Json:
    """The source is a model's text, a name in the zoo, or a Hugging Face config."""
    text = source if isinstance(source, str) else json.dumps(source)
    model = {"file" if text.startswith("zoo:") else "source": text}
    return {"id": f"{name} {flags}", **model, "flags": shlex.split(flags), **more}


def alternatives(text: str) -> list[str]:
    """Enough ways to fill in a step's choices that each is taken once."""
    count = max((each.count("|") + 1 for each in fuzz.CHOICE.findall(text)), default=1)
    ways = [
        fuzz.CHOICE.sub(lambda m, k=k: (m[1].split("|") * count)[k], text) for k in range(count)
    ]
    return [way.replace("$n", "96").replace("$i", "") for way in ways]


SGD = "--optimizer SGD()"
F16, BF16, HALF = "--autocast f16", "--autocast bf16", "--dtype bf16"
LAST = "--memory-format channels_last"
ROWS, IMAGES = "f32[-1, 48, 64]", "f32[-1, 16, 32, 32]"
STEPS = [
    (stages.ANY_RANK, ROWS, 256, [SGD, f"{SGD} {F16}", f"{SGD} {BF16}", f"{SGD} {HALF}"]),
    (stages.ANY_RANK, "f32[-1, 8, 5000]", 24, [SGD]),
    (stages.VECTORS, "f32[-1, 200]", 2048, [SGD, f"{SGD} {F16}", f"{SGD} {HALF}"]),
    (stages.SEQUENCES, ROWS, 256, [SGD, f"{SGD} {F16}", f"{SGD} {HALF}", HALF]),
    (stages.IMAGES, IMAGES, 64, [SGD, f"{SGD} {F16}", f"{SGD} {HALF}", f"{SGD} {BF16} {LAST}"]),
    (stages.VOLUMES, "f32[-1, 8, 8, 16, 16]", 64, [SGD, f"{SGD} {HALF}"]),
]


def operators() -> Cases:
    for steps, given, batch, modes in STEPS:
        for step, mode in itertools.product(
            [s for each in steps for s in alternatives(each)], modes
        ):
            source = single_operators.source_of(given, step.replace("; ", " ;"))
            yield case(f"{given} {step}", source, f"--batch {batch} {mode}", shares=True)
    for given, step, flags in single_operators.STEPS:
        source = single_operators.source_of(given, step)
        yield case(
            step, source, shlex.join(["--batch", "256", *(flags or SGD.split())]), shares=True
        )
    perceptron = single_operators.source_of(ROWS, "x = x |> Linear(_, 2048) |> Linear(_, 1024)")
    forms = [
        o.replace("FORM", f) for o in stages.OPTIMIZERS for f in ("foreach=False", "fused=True")
    ]
    optimizers = [f"--optimizer '{o}'" for each in forms for o in alternatives(each)]
    optimizers += [f"--optimizer {o}()" for o in ("RMSprop", "Adafactor", "Adagrad", "Adam")]
    optimizers += [f"{SGD} --loss '{o}'" for each in stages.LOSSES for o in alternatives(each)]
    for flags, more in itertools.product(
        dict.fromkeys(optimizers), ("", HALF, f"{F16} --grad-scaler --clip-grad-norm 1.0")
    ):
        yield case("perceptron", perceptron, f"--batch 4 {flags} {more}", shares=True)
    for tokens, (rows, width), mode in itertools.product(
        (512, 3072, 4096, 40000), ((2, 768), (1000, 96), (50000, 512)), ("", HALF)
    ):
        source = (
            f"model M {{\n  input x: i64[-1, 8]\n  output x |> Embedding({rows}, {width})\n}}\n"
        )
        yield case(f"embedding {rows}", source, f"--batch {tokens // 8} {SGD} {mode}", shares=True)
    for (rows, width), norm, mode in itertools.product(
        ((200, 4096), (16384, 768), (200000, 96), (70000, 1024)),
        ("LayerNorm(_)", "RMSNorm(_)", "BatchNorm1d()", "Linear(_, 1024)", "Softmax(0)"),
        ("", HALF),
    ):
        source = single_operators.source_of(f"f32[-1, {width}]", f"x = x |> {norm}")
        yield case(f"{norm} {width}", source, f"--batch {rows} {SGD} {mode}", shares=True)


def attention() -> Cases:
    """PyTorch 2.10 differs from 2.11 in passing over cuDNN, which the recorder can switch off."""
    masks = {
        "plain": "",
        "causal": ", is_causal=True",
        "dropout": ", dropout_p=0.1",
        "mask": ", attn_mask=ones(q.shape[2], k.shape[2], dtype=bool)",
        "bias": ", attn_mask=q[:1, :, :, :1] * k[:1, :1, :, 0][:, :, None]",
    }
    shapes = [(8, 8, 512, 512, width) for width in (20, 64, 80, 128, 160, 256, 320)]
    shapes += [(8, 2, 512, 512, 64), (8, 8, 197, 197, 64), (8, 8, 300, 77, 40)]
    shapes += [(8, 2, 1, 2000, 128), (2, 1, 2048, 2048, 128), (8, 8, 64, 1, 64)]
    modes = [SGD, f"{SGD} {HALF}", HALF]
    modes += [f"{mode} --torch-version 2.10" for mode in modes[1:]]
    for shape, (name, mask), mode in itertools.product(shapes, masks.items(), modes):
        heads, shared, queries, keys, width = shape
        source = f"""model M {{
  input x: f32[-1, {queries}, {heads}, {width}]
  input y: f32[-1, {keys}, {shared}, {width}]
  param gain: [1]
  q = (x * gain).transpose(1, 2); k = (y * gain).transpose(1, 2); v = (y + gain).transpose(1, 2)
  o = scaled_dot_product_attention(q, k, v, enable_gqa={heads != shared}{mask})
  output o.transpose(1, 2).flatten(2)
}}
"""
        yield case(f"attention {shape} {name}", source, f"--batch 4 {mode}", shares=True)


def recurrent(sizes: tuple[tuple[int, int, int, int], ...] = ()) -> Cases:
    sizes = sizes or (
        (64, 100, 128, 256),
        (8, 400, 512, 128),
        (256, 20, 300, 1000),
        (1, 50, 64, 64),
    )
    stacks = ("1", "3", "2, bidirectional=True", "2, dropout=0.2", "2, batch_first=False")
    for (batch, steps, given, width), kind, stack, mode in itertools.product(
        sizes, ("LSTM", "GRU", "RNN"), stacks, (SGD, f"{SGD} {F16}", f"{SGD} {HALF}", "")
    ):
        layer = f"{kind}(_, {width}, {stack}{', batch_first=True' * ('batch' not in stack)})"
        source = single_operators.source_of(f"f32[-1, {steps}, {given}]", f"x = {layer}(x)[0]")
        yield case(f"{layer} {steps} {given}", source, f"--batch {batch} {mode}", shares=True)


def config(kind: str, architecture: str, **keys: Any) -> Json:
    return {"model_type": kind, "architectures": [architecture], **keys}


SMALL = {"hidden_size": 1024, "intermediate_size": 2816, "num_hidden_layers": 4}
SMALL |= {"num_attention_heads": 16, "num_key_value_heads": 4, "vocab_size": 32000}
EXPERTS = {"num_local_experts": 8, "num_experts_per_tok": 2}
LLAMA = config("llama", "LlamaForCausalLM", **SMALL)
GPT2 = config("gpt2", "GPT2LMHeadModel", n_layer=6)
BERT = config("bert", "BertForMaskedLM")
MIXTRAL = config("mixtral", "MixtralForCausalLM", **SMALL, **EXPERTS)
GEMMA2 = config("gemma2", "Gemma2ForCausalLM", **SMALL, sliding_window=256)
T5 = config("t5", "T5ForConditionalGeneration", decoder_start_token_id=0)
LORA = "--lora \"LoRA(r=16, targets=['all-linear'])\""
TRAIN = "--mode train"
GENERATE = f"--mode generate {HALF} --new-tokens 24"


def models() -> Cases:
    for name, mode in itertools.product(
        ("alexnet", "vgg16", "resnet18", "resnet50", "mobilenet_v2", "convnext_tiny", "vit_b_16"),
        (TRAIN, f"{SGD} {F16} --grad-scaler", f"{TRAIN} {BF16} {LAST}", "--dtype f16"),
    ):
        yield case(name, f"zoo:{name}", f"--batch 32 {mode}")
    for name in ("resnet50", "vgg16", "mobilenet_v2"):
        yield case(name, f"zoo:{name}", f"--batch 24 {SGD} --allocator expandable_segments:True")
    yield case("unet", "zoo:unet", "--batch 8 --loss CrossEntropyLoss()")
    yield case("unet", "zoo:unet", f"--batch 8 --loss CrossEntropyLoss() {F16}")
    for source, mode in itertools.product(
        (LLAMA, GPT2, BERT),
        (
            TRAIN,
            f"{TRAIN} {BF16}",
            f"{TRAIN} {HALF} --padding",
            f"{TRAIN} {HALF} --torch-version 2.10",
            f"{F16} --grad-scaler --checkpoint blocks --clip-grad-norm 1.0",
            f"{HALF} --attention eager --optimizer AdamW(fused=True) --accumulate 2",
            f"{HALF} {LORA}",
            HALF,
        ),
    ):
        yield case(source["model_type"], source, f"--batch 4 --seq 512 {mode}")
    for source, mode in itertools.product(
        (LLAMA, GPT2, MIXTRAL, GEMMA2),
        (GENERATE, f"{GENERATE} --padding", f"{GENERATE} --torch-version 2.10"),
    ):
        yield case(source["model_type"], source, f"--batch 8 --seq 700 {mode}")
    for source, mode in itertools.product((MIXTRAL, GEMMA2, T5), (HALF, BF16)):
        yield case(source["model_type"], source, f"--batch 4 --seq 512 {TRAIN} {mode}")


def benchmarked() -> Cases:
    """Each takes what is free, so it is held to a card of its own size."""
    for name, mode in itertools.product(("resnet50", "vgg16"), (SGD, f"{SGD} {F16} {LAST}")):
        yield case(name, f"zoo:{name}", f"--batch 32 {mode} --cudnn-benchmark", room_mib=15000)


def compiled() -> Cases:
    graphs = "--compile \"Compile(mode='reduce-overhead')\""
    for how in ("--compile", graphs):
        yield case("resnet18", "zoo:resnet18", f"--batch 64 {TRAIN} {F16} {how}")
        yield case(
            "vit", "zoo:vit", f"--model 'ViT(16, 3, 768, 12)' --batch 64 {TRAIN} {BF16} {how}"
        )
        yield case("llama", LLAMA, f"--batch 8 --seq 512 {TRAIN} {HALF} {how}")
        yield case("gpt2", GPT2 | {"n_layer": 3}, f"--batch 4 --seq 512 {TRAIN} {BF16} {how}")
        yield case("resnet18", "zoo:resnet18", f"--batch 128 {how}")
    yield case("vgg16", "zoo:vgg16", f"--batch 32 {SGD} --compile")
    yield case("bert", BERT | {"num_hidden_layers": 3}, f"--batch 8 --seq 512 {TRAIN} --compile")
    yield case("llama", LLAMA, f"--batch 8 --seq 512 {HALF} --checkpoint blocks --compile")


def filling(scenarios: list[tuple[str, str]], rooms: tuple[int, ...]) -> Cases:
    """`gpu.py` turns each into batches around the largest that fits in the allocator's room."""
    for (name, flags), room in itertools.product(scenarios, rooms):
        yield case(
            f"{name} in {room}", f"zoo:{name}", flags, room_mib=room, fills=True, shares=True
        )


FILLING = [
    ("vgg16", TRAIN),
    ("vgg16", f"{SGD} {F16}"),
    ("resnet50", TRAIN),
    ("resnet50", f"{SGD} {F16} {LAST}"),
    ("mobilenet_v2", f"{TRAIN} {BF16}"),
    ("unet", "--loss CrossEntropyLoss()"),
    ("vit_b_16", f"{TRAIN} {BF16}"),
    ("gpt2", f"--loss CausalLMLoss() --seq 128 {BF16}"),
]


def unseen_models() -> Cases:
    for name, mode in itertools.product(
        ("resnet34", "resnet101", "densenet121", "efficientnet_b0", "convnext_base", "vit_l_16"),
        ("--optimizer SGD(momentum=0.9) -D side=192", f"{TRAIN} {BF16}", f"{TRAIN} {HALF} {LAST}"),
    ):
        yield case(name, f"zoo:{name}", f"--batch 20 {mode}")
    wide = SMALL | {"hidden_size": 1536, "num_attention_heads": 12, "num_hidden_layers": 5}
    decoders = [
        config("qwen3", "Qwen3ForCausalLM", **wide),
        config("phi3", "Phi3ForCausalLM", **wide, pad_token_id=0),
        config("opt", "OPTForCausalLM"),
    ]
    modes = [f"{TRAIN} {F16} --padding", f"{HALF} --checkpoint blocks", f"{BF16} {LORA}"]
    for source, mode in itertools.product(decoders, [*modes, GENERATE]):
        yield case(source["model_type"], source, f"--batch 6 --seq 640 {mode}")
    for mode in modes:
        yield case(
            "roberta", config("roberta", "RobertaForMaskedLM"), f"--batch 24 --seq 200 {mode}"
        )


UNSEEN_FILLING = [
    ("alexnet", SGD),
    ("resnet18", f"{TRAIN} {F16}"),
    ("densenet121", TRAIN),
    ("convnext_tiny", f"{TRAIN} {BF16}"),
    ("efficientnet_b0", f"{SGD} {F16} {LAST}"),
    ("gpt2", "--loss CausalLMLoss() --seq 96"),
]


def random_models(first: int, count: int) -> Cases:
    for number in range(first, first + count):
        made = fuzz.random_case(number, has_formats=number % 4 == 0)
        flags = made.flags[2:]
        flags[1] = str(int(flags[1]) * 128)
        yield case(f"random {number}", made.source or "", shlex.join(flags), shares=True)


GROUPS: dict[str, Callable[[], Cases]] = {
    "operators": operators,
    "attention": attention,
    "recurrent": recurrent,
    "models": models,
    "benchmarked": benchmarked,
    "compiled": compiled,
    "filling": lambda: filling(FILLING, (6500, 10500)),
    "convolutions": lambda: convolutions(0, 4000),
    "unseen-convolutions": lambda: convolutions(100_000, 1500),
    "unseen-random": lambda: random_models(70_000, 200),
    "unseen-models": unseen_models,
    "unseen-filling": lambda: filling(UNSEEN_FILLING, (8500,)),
}
