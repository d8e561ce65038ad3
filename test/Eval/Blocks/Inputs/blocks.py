"""Writes seeded models whose blocks do all that could spoil a copy: blocks.py OUT FIRST COUNT"""

import random
import sys
from pathlib import Path

STATEMENTS = [
    "x = Linear(8, 8)(x)",
    "x = relu(x)",
    "x = x + y",
    "x = x.view(x.shape)",
    "x = Linear(_, 8, bias=False)(x)",
    "x = part(x)",
    "x = LayerNorm(8)(x)",
    "x = dropout(x, 0.1, training)",
    "x = x + keys.append(x).mean(1, keepdim=True)",
    "state.store(x.mean(1))",
    "c = state.contents\nif c is not None { x = x + c[:, None] }",
    "x = x * w",
    "b.add_(1)",
    "with no_grad() { z = x * 2 }",
    "with autocast(bf16) { x = Linear(8, 8)(x).float() }",
    "with autocast(enabled=False) { x = x.float() * 2 }",
    "keep_alive(x * 2)",
    "keep_alive(x, callers=1)",
    "keep_alive(y, callers=1)",
    "x = x.clone()\nx += 1",
    "x = x[:, :, :]",
    "x = stash(x)",
    "if x.shape[1] == 1 { x = Linear(8, 8)(x) }",
    "if training { x = tanh(x) }",
    "x = Sequential([Sub() for i in range(3)])(x)",
    "for k in range(3) { x = Sub()(x) }",
    "x = x.detach()",
    "part.eval()",
    "w.requires_grad_(False)",
    "n = K[0]",
    "opts.append(1)",
    "x = x * len(opts)",
    'probe "p"',
    "graph_break()",
    "with compiled() { x = sin(x) }",
    'keep_in_f32("w")',
    "x = BatchNorm1d(8)(x.transpose(1, 2)).transpose(1, 2)",
    "y = y * 2",
    "x = TransformerEncoderLayer(8, 2, 16, batch_first=True)(x)",
    "x = x.chunk(2, -1)[0].repeat(1, 1, 2)",
    "x = x + randn_like(x)",
]
OUTPUTS = [
    "x, y",
    "[x, x]",
    "x, None",
    "x.transpose(0, 1).transpose(0, 1)",
    "y",
    "x, w",
]
BETWEEN_BLOCKS = [
    "x = x * 2",
    "if i == 2 { y = y.clone() }",
    "x = x.clone()\nx += 1",
    "found.append(x)",
    "if i == 3 { opts.append(2) }",
    "if i == 1 { each.eval() }",
    "if i == 3 { K.append(3) }",
    "if i == 4 { x = x.half().float() }",
]
AFTER_BLOCKS = [
    "x = x * blocks[4].w",
    "x = blocks[1](x, y)\nx = x[0] if {is_pair} else x",
    "blocks[3].requires_grad_(False)",
    "x = parts[3](x)",
]
PARTS = [
    "Sub()",
    "Linear(8, 8)",
    "Sequential(Linear(8, 8), ReLU())",
    "Sub() if i % 2 else Linear(8, 8)",
]
SCENARIOS = [
    "",
    "mode = train; loss = MSELoss()",
    "mode = train; loss = MSELoss(); autocast = bf16",
    "mode = generate; new_tokens = 4",
    'mode = train; loss = MSELoss(); lora = LoRA(targets="all-linear"); checkpoint = ["blocks"]',
    "quantize = Int8(); use_cache = True",
    "mode = train; loss = MSELoss(); eval_batch = 2; use_cache = True; dtype = f16",
    'mode = train; loss = MSELoss(); freeze = ["net.blocks.2"]; compile = True',
]
TEMPLATE = """dim seq = 4
const K = [1]
model Sub {{
  input x
  output Linear(8, 8)(x) + x
}}
model Block(part, opts) {{
  input x
  input y
  param w: [8]
  buffer b: [8]
  cache keys
  cache state
{body}
  output {output}
}}
model Net {{
  input x: f32[-1, seq, 8]
  opts = [0]
  found = []
  y = x * 2
{before}
  parts = [{part} for i in range(6)]
  layer blocks = [Block(parts[i], {options}) for i in range(6)]
  for t in range({times}) {{
    for i, each in enumerate(blocks) {{
{call}
{between}
    }}
  }}
{after}
  layer head = Linear(8, 8)
  output head(x)
}}
model Top {{
  input x: f32[-1, seq, 8]
  layer net = Net()
  layer again = Linear(8, 8)
{tie}
  output again(net(x))
}}
"""


def draw(seed):
    r = random.Random(seed)

    def sometimes(share, choices, otherwise=""):
        return r.choice(choices) if r.random() < share else otherwise

    output = sometimes(0.5, OUTPUTS, "x")
    is_pair = "," in output and not output.startswith("x.")
    body = [sometimes(0.9, ["x = part(x)"]), *r.choices(STATEMENTS, k=r.randint(1, 5))]
    r.shuffle(body)
    call = "x = each(x, y)" + ("[0]" if is_pair else "")
    text = TEMPLATE.format(
        body="\n".join(body),
        output=output,
        before=sometimes(0.7, ["x = x * 3", "x = Linear(8, 8)(x)"]),
        part=r.choice(PARTS),
        options=r.choice(["opts", "[0]"]),
        times=r.choice([1, 1, 2]),
        call=sometimes(0.15, [f"with autocast(bf16) {{ {call} }}"], call),
        between=sometimes(0.6, BETWEEN_BLOCKS),
        after=sometimes(0.3, AFTER_BLOCKS).format(is_pair=is_pair),
        tie=sometimes(0.5, ["again.weight = net.head.weight"]),
    )
    return text + "".join(
        f"scenario s{index} {{ model = Top; {settings} }}\n"
        for index, settings in enumerate(SCENARIOS)
    )


out, first, count = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
out.mkdir(parents=True)
for seed in range(first, first + count):
    (out / f"{seed}.wf").write_text(draw(seed))
