"""Writes seeded random models with random settings: models.py FOLDER FIRST COUNT.

Properties.cpp says what the scenarios of each file are for. Model N depends on its number alone.
"""

import random
import re
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[3] / "oracle"))
import stages

INPUTS = ["-1, seq", "-1, seq, 32", "-1, 16, seq", "-1, 4, seq, 16", "-1, 2, 6, 8, seq"]
DECODERS = [
    ("llama", "Llama(4, 128, 4, {4|2}, 256, 512, tied={True|False})"),
    ("gpt2", "GPT2(4, 128, 4, 512)"),
    ("mixtral", "CausalLM(MixtralModel(2, 128, 4, 2, 32, 256, 512, experts=4))"),
]
ANY_MODE = [
    (0.7, "runtime = {cuda|cuda|cpu|graph}"),
    (0.4, "{dtype = bf16|autocast = bf16|autocast = f16}"),
    (1.0, '{device = "A100-80GB"|device = "T4"|device = "H100"|budget = 900MiB|budget = 1TiB}'),
    (0.2, 'allocator = "{expandable_segments:True|max_split_size_mb:32}"'),
    (0.25, "quantize = {NF4()|NF4(double_quant=True)|Int8()|GPTQ()|AWQ()|FP8()}"),
]
TRAINING = [
    (0.2, "accumulate = {2|3}"),
    (0.2, "zero_grad = {before_backward|never}"),
    (0.2, "keep_output = {step|loop}"),
    (0.1, "ema = 0.999"),
    (0.2, "clip_grad_norm = 1.0"),
    (0.15, "offload = Offload()"),
    (0.25, 'lora = LoRA(r={2|8}, targets="all-linear", dropout={0.0|0.1})'),
]
DATA_PARALLEL = "DDP(2)|ZeRO(4, stage=1)|ZeRO(2, stage=2)|ZeRO(8, stage=3)"
SPLIT = "Tensor(2)|Tensor(2, sequence=True)|Pipeline(2)|[Tensor(2), Pipeline(2)]"
# A choice has no space inside its braces, which tells it from a block.
CHOICE = re.compile(r"\{(?! )([^{}]*)\}")


def expand(rng, text, unique=0):
    text = CHOICE.sub(lambda match: rng.choice(match[1].split("|")), text)
    text = text.replace("FORM", rng.choice(["foreach=True", "fused=True"]))
    text = re.sub(r"\$n", lambda _: str(rng.choice([8, 16, 64, 128])), text)
    return text.replace("$i", str(unique))


def draw(rng, options):
    return [expand(rng, text) for chance, text in options if rng.random() < chance]


def training(rng, options):
    optimizer = expand(rng, rng.choice(stages.OPTIMIZERS))
    return [f"optimizer = {optimizer}", *draw(rng, TRAINING + options)]


def model(name, lines, shape="", result="x"):
    body = "".join(f"  {line}\n" for line in [f"input x{shape}", *lines, f"output {result}"])
    return f"model {name} {{\n{body}}}\n"


def network(rng, shape):
    """Steps about `x`, in blocks and again without. Only the first may need a certain rank."""
    first = rng.choice(stages.BY_RANK[shape.count(",") + 1])
    drawn = [first, *rng.choices(stages.ANY_RANK, k=3), "x = x |> Linear(_, 128)"]
    steps = [expand(rng, step, number) for number, step in enumerate(drawn)]
    text = model("Head", steps[:2]) + model("Tail", steps[2:])
    text += model("Nested", [], f": f32[{shape}]", "x |> Head() |> Tail()")
    text += model("Flat", steps, f": f32[{shape}]")
    settings = ["mode = infer"]
    if rng.random() < 0.7:
        options = [(0.3, f"parallel = {{{DATA_PARALLEL}}}"), (0.2, 'checkpoint = ["Head"]')]
        settings = [f"loss = {expand(rng, stages.LOSSES[0])}", *training(rng, options)]
    return text, "Nested()", settings


def decoder(rng):
    family, call = rng.choice(DECODERS)
    settings = ["mode = generate", *draw(rng, [(1, "new_tokens = {1|7|40}")])]
    settings += draw(rng, [(0.3, f"parallel = {{{SPLIT}}}")])
    if rng.random() < 0.7:
        layouts = f"{DATA_PARALLEL}|{SPLIT}|FSDP(4)|FSDP(2, offload=True)|[Tensor(2), FSDP(2)]"
        options = [(0.7, f"parallel = {{{layouts}}}"), (0.3, 'checkpoint = ["blocks"]')]
        settings = ["loss = CausalLMLoss()", *training(rng, options)]
    return f"import zoo.{family}\n", expand(rng, call), settings


def source(number):
    rng = random.Random(number)
    dtype, shape = ("i64", "-1, seq") if number % 4 == 0 else ("f32", rng.choice(INPUTS))
    text, call, settings = decoder(rng) if dtype == "i64" else network(rng, shape)
    settings += draw(rng, ANY_MODE)
    sizes = [(rng.choice([2, 3, 4, 8, 64]), rng.choice([12, 16, 30, 256])) for _ in range(2)]
    numbers = shape.replace("-1", str(sizes[1][0]))
    # Decoding changes the length, which must therefore stay a dim.
    if "mode = generate" not in settings:
        numbers = numbers.replace("seq", str(sizes[1][1]))
    text += "dim seq = 16\n"
    text += model("Outer", [], f": {dtype}[{shape}]", f"x |> {call}")
    text += model("Literal", [], f": {dtype}[{numbers}]", f"x |> {call}")
    scenarios = [
        ("plain", call, sizes[0]),
        ("outer", "Outer()", sizes[0]),
        ("resized", call, sizes[1]),
        ("literal", "Literal()", sizes[1]),
    ]
    if dtype == "f32" and not any("Head" in setting for setting in settings):
        scenarios.append(("flat", "Flat()", sizes[0]))
    for name, root, (batch, seq) in scenarios:
        lines = [f"model = {root}", f"batch = {batch}", f"seq = {seq}", *settings]
        text += f"scenario {name} {{\n" + "".join(f"  {line}\n" for line in lines) + "}\n"
    return text


if __name__ == "__main__":
    folder, first, count = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(first, first + count):
        (folder / f"{number}.wf").write_text(source(number))
