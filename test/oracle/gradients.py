#!/usr/bin/env python3
"""Second derivatives and sparse gradients, in willfit and in real PyTorch, event by event.

    gradients.py [--only REGEX] [--trace] [--record]

`--record` writes PyTorch's peaks to test/Autograd/Inputs/gradients.json.
"""

import argparse
import json
import re
from pathlib import Path

from oracle import SLACK, Case, RefusedError, describe, first_difference

RECORDS = Path(__file__).parents[1] / "Autograd/Inputs/gradients.json"
FLAGS = ["--runtime", "cpu", "--batch", "5"]
# What else each of these programs runs with.
SETTINGS = {"checkpointed": ["--checkpoint", "net"]}

# Each is applied to `h`, which is [batch, 8, 12, 12].
LAYERS = """
Tanh(); Sigmoid(); ReLU(); ReLU(inplace=True); LeakyReLU(0.2); ELU(); ELU(inplace=True); GELU()
GELU(approximate="tanh"); SiLU(); SiLU(inplace=True); Mish(); Softplus(); Hardtanh(); Hardswish()
LogSigmoid(); PReLU(8); Softmax(1); LogSoftmax(-1); Dropout(0.5); Linear(12, 20)
Conv2d(8, 16, 3, padding=1); Conv2d(8, 16, 3, 2); Conv2d(8, 16, 3, groups=4)
ConvTranspose2d(8, 4, 4, 2, 1); MaxPool2d(2); AvgPool2d(2); AdaptiveAvgPool2d(3)
AdaptiveAvgPool2d(1); Upsample(scale_factor=2); Upsample(scale_factor=2, mode="bilinear")
ReflectionPad2d(2); ZeroPad2d(1); PixelShuffle(2); BatchNorm2d(8); BatchNorm2d(8).eval()
InstanceNorm2d(8, affine=True); InstanceNorm2d(8); GroupNorm(2, 8); LayerNorm([8, 12, 12])
LayerNorm([12, 12], elementwise_affine=False); RMSNorm([12, 12])
"""
EXPRESSIONS = """
h.sin() * h.exp(); h.abs().sqrt(); h[:, 1:5] * h[:, 0, None]; cat([h, h.tanh()], 1); h.cumsum(1)
h.flatten(1).relu_(); h.transpose(1, 3).reshape(-1, 96); h @ h.transpose(2, 3); h.max(1)[0]
h.flatten(1) @ h.flatten(1)[0]; h.norm(dim=1); h.var(1); h.logsumexp(1); h.mean(1); h.clamp(0, 1)
h.chunk(2, 1)[0] / h.chunk(2, 1)[1]; h[:, randint(8, (6,))]; h.index_select(1, randint(8, (6,)))
h.gather(1, randint(8, (batch, 6, 12, 12))); normalize(h); h.tril()
mse_loss(h, randn(batch, 8, 12, 12)); smooth_l1_loss(h, randn(batch, 8, 12, 12))
binary_cross_entropy(h.sigmoid(), rand(batch, 8, 12, 12))
binary_cross_entropy_with_logits(h, rand(batch, 8, 12, 12))
cross_entropy(h.flatten(1), randint(8, (batch,)))
embedding(randint(40, (30,)), h.view(-1, 144)); scaled_dot_product_attention(h[0], h[1], h[2])
"""
# How the gradient is taken, and what is then differentiated.
USES = {
    "penalty": ["(g,) = grad(y, x, create_graph=True)", "g.square().sum().backward()"],
    "meta": [
        "gs = grad(y, [first.weight, first.bias] + others, create_graph=True)",
        "sum([g.square().sum() for g in gs]).backward()",
    ],
    "third": [
        "(g,) = grad(y, x, create_graph=True)",
        "(g,) = grad(g.square().sum(), x, create_graph=True)",
        "g.square().sum().backward()",
    ],
}

CRITIC = (
    "layer net = Sequential(Conv2d(3, 16, 4, 2, 1), LeakyReLU(0.2, inplace=True), "
    "Conv2d(16, 32, 4, 2, 1), {}, LeakyReLU(0.2, inplace=True), Flatten(), Linear(2048, 1))"
)
WHOLE = {
    "WGAN-GP": f"""
{CRITIC.format("InstanceNorm2d(32, affine=True)")}
optimizer = Adam([net])
for _ in steps():
  real, fake, share = randn(batch, 3, 32, 32), randn(batch, 3, 32, 32), rand(batch, 1, 1, 1)
  mixed = (share * real + (1 - share) * fake).requires_grad_()
  score = net(mixed)
  (slope,) = grad(score, mixed, ones_like(score), create_graph=True)
  penalty = ((slope.view(batch, -1).norm(2, dim=1) - 1) ** 2).mean()
  optimizer.zero_grad()
  (net(fake).mean() - net(real).mean() + 10 * penalty).backward()
  optimizer.step()""",
    "R1": f"""
{CRITIC.format("BatchNorm2d(32)")}
optimizer = Adam([net])
for _ in steps():
  real = randn(batch, 3, 32, 32).requires_grad_()
  score = net(real)
  optimizer.zero_grad()
  softplus(-score).mean().backward(retain_graph=True)
  (slope,) = grad(score.sum(), real, create_graph=True)
  slope.pow(2).flatten(1).sum(1).mean().backward()
  optimizer.step()""",
    "MAML": """
layer a = Linear(64, 128)
layer b = Linear(128, 10)
optimizer = Adam([a, b])
for _ in steps():
  x, y = randn(8 * batch, 64), randint(10, (8 * batch,))
  w = [a.weight, a.bias, b.weight, b.bias]
  for inner in range(3):
    loss = cross_entropy(linear(linear(x, w[0], w[1]).relu(), w[2], w[3]), y)
    w = [each - 0.1 * slope for each, slope in zip(w, grad(loss, w, create_graph=True))]
  optimizer.zero_grad()
  cross_entropy(linear(linear(x, w[0], w[1]).relu(), w[2], w[3]), y).backward()
  optimizer.step()""",
    "heat equation": """
layer net = Sequential(Linear(2, 96), Tanh(), Linear(96, 96), Tanh(), Linear(96, 1))
optimizer = Adam([net])
for _ in steps():
  optimizer.zero_grad()
  points = rand(100 * batch, 2, requires_grad=True)
  (first,) = grad(net(points).sum(), points, create_graph=True)
  (second,) = grad(first[:, 0].sum(), points, create_graph=True)
  (first[:, 1] - 0.1 * second[:, 0]).square().mean().backward()
  optimizer.step()""",
    "recorded into .grad": """
layer net = Sequential(Linear(64, 96), Tanh(), Linear(96, 1))
x = randn(20 * batch, 64).requires_grad_()
net(x).sum().backward(create_graph=True)
x.grad.square().sum().backward()""",
    "zeroed in place": """
layer table = Embedding(900, 32, sparse=True)
for _ in steps():
  table(arange(60 * batch)).square().sum().backward()
  table.zero_grad(set_to_none=False)""",
    "checkpointed": """
layer net = Sequential(Linear(64, 96), Tanh(), Linear(96, 96), SiLU(), Linear(96, 1))
x = randn(20 * batch, 64).requires_grad_()
(slope,) = grad(net(x).sum(), x, create_graph=True)
slope.square().sum().backward()""",
    "mixed precision": f"""
{CRITIC.format("GroupNorm(4, 32)")}
x = randn(batch, 3, 32, 32).requires_grad_()
with autocast(bf16):
  score = net(x)
(slope,) = grad(score.sum(), x, create_graph=True)
slope.square().sum().backward()""",
    "recurrent": """
layer net = GRU(32, 48)
x = randn(4, 4 * batch, 32).requires_grad_()
(slope,) = grad(net(x)[0].sum(), x, create_graph=True)
slope.square().sum().backward()""",
    "Jacobian times a vector": """
layer net = Sequential(Linear(64, 96), Softplus(), Linear(96, 64))
x = randn(20 * batch, 64).requires_grad_()
dummy = zeros(20 * batch, 64).requires_grad_()
(pulled,) = grad(net(x), x, dummy, create_graph=True)
(pushed,) = grad(pulled, dummy, randn(20 * batch, 64), create_graph=True)
pushed.square().sum().backward()""",
}

# The table, its call, and the optimizer. No index comes twice, which is the worst case.
IDS = "arange(1, 60 * batch + 1).view(-1, 6)"
TABLES = [
    ("Embedding(900, 32, sparse=True)", IDS, "SGD"),
    ("Embedding(900, 32, sparse=True, padding_idx=0)", IDS, "SGD"),
    ("Embedding(900, 32, sparse=True)", IDS, "SparseAdam"),
    ("Embedding(900, 32, sparse=True)", IDS, "Adagrad"),
    ("EmbeddingBag(900, 32, mode='sum', sparse=True)", IDS, "SGD"),
    ("EmbeddingBag(900, 32, sparse=True, padding_idx=0)", IDS, "SparseAdam"),
    ("EmbeddingBag(900, 32, mode='max')", IDS, "Adam"),
    ("EmbeddingBag(900, 32)", "arange(60 * batch), arange(10 * batch)", "SGD"),
    (
        "EmbeddingBag(900, 32, mode='sum', include_last_offset=True)",
        "arange(60 * batch), arange(10 * batch), rand(60 * batch).requires_grad_()",
        "SGD",
    ),
]


def items(text):
    return re.split(r"; |\n", text.strip())


def operator_programs():
    for operator in items(LAYERS) + items(EXPRESSIONS):
        is_layer = operator[0].isupper()
        has_weights = re.match(r"Conv|Linear|BatchNorm|GroupNorm|LayerNorm\(\[8", operator)
        for name, use in USES.items():
            lines = ["layer first = Conv2d(4, 8, 1)", "layer last = PReLU()"]
            lines += [f"layer middle = {operator}"] * is_layer
            lines += ["others = " + ("[middle.weight, middle.bias]" if has_weights else "[]")]
            lines += ["x = randn(batch, 4, 12, 12).requires_grad_()", "h = first(x)"]
            result = "middle(h)" if is_layer else operator
            lines += [f"y = (({result}) * last.weight).square().sum()", "del h", *use]
            yield f"{operator} {name}", "\n".join(lines)


def table_programs():
    for table, inputs, optimizer in TABLES:
        lines = [f"layer table = {table}", f"optimizer = {optimizer}([table])", "for _ in steps():"]
        loop = [f"table({inputs}).square().sum().backward()", "optimizer.step()"]
        lines += [f"  {line}" for line in [*loop, "optimizer.zero_grad()"]]
        yield f"{table} {optimizer}", "\n".join(lines)
    twice = [f"(table({IDS}) * table({IDS} + 300)).sum().backward()"]
    twice += [f"table({IDS}).sum().backward()"]
    table = "layer table = Embedding(900, 32, sparse=True)"
    yield "sparse sums", "\n".join([table, *twice])
    tied = f"linear(table({IDS}), table.weight).square().sum().backward()"
    yield (
        "sparse and dense",
        "\n".join([table, tied, twice[1], "table.zero_grad()", twice[1], tied]),
    )


def as_step(program):
    """The programs are indented as Python is."""
    lines, depth = ["step Program {"], 0
    for line in [*program.strip().splitlines(), ""]:
        indent = (len(line) - len(line.lstrip())) // 2
        lines += ["  " * level + "}" for level in range(depth, indent, -1)]
        lines.append("  " + re.sub(":$", " {", line) if line else "}\n")
        depth = indent
    return "\n".join(lines)


def compare(case, shows_trace):
    """PyTorch's peak, and what differs, if anything."""
    predicted = case.predict()
    measured = case.measure(predicted["settings"], "cpu")
    ours, peak = case.predicted_events(), measured.figures["peak_bytes"]
    for title, events in (("predicted", ours), ("measured", measured.events)) * shows_trace:
        print(title, *(describe(e) for e in events if abs(e.size) > SLACK), sep="\n  ")
    difference = first_difference(ours, measured.events)
    report = f"{100 * (predicted['peak_bytes'] / peak - 1):+.2f}%"
    return peak, difference and "\n  ".join([report, *map(describe, difference)])


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--only", default="")
    parser.add_argument("--trace", action="store_true")
    parser.add_argument("--record", action="store_true")
    options = parser.parse_args()
    records, differing = [], 0
    for name, program in [*WHOLE.items(), *table_programs(), *operator_programs()]:
        if not re.search(options.only, name):
            continue
        case = Case("-", FLAGS + SETTINGS.get(name, []), as_step(program))
        try:
            peak, difference = compare(case, options.trace)
            record = {"id": name, "source": case.source, "flags": case.flags}
            records.append(json.dumps(record | {"measured": {"peak_bytes": peak}}))
        except (RefusedError, RuntimeError) as error:
            difference = str(error)
        if difference:
            differing += 1
            print(f"{name}: {difference}", flush=True)
    print(f"{len(records)} ran, and {differing} differ at some event")
    if options.record:
        RECORDS.write_text("[\n" + ",\n".join(records) + "\n]\n")


if __name__ == "__main__":
    main()
