"""Each usual way of compiling. With `dynamo`, prints the graphs that PyTorch makes of each."""

import os
import sys

import torch
import torch._functorch.config
import torch._inductor.config
from torch import nn

FORM = sys.argv[1]
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def show(graph, _):
    print(*(getattr(n.target, "__name__", n.target) for n in graph.graph.nodes if "call" in n.op))
    return graph


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = nn.Linear(16, 16)

    def forward(self, x):
        compiled = self.inner(x).sin()
        if FORM == "breaks":
            torch._dynamo.graph_break()
        return compiled.cos()


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(Block() for _ in range(4))
        self.head = nn.Linear(16, 4)

    def forward(self, x):
        x = x.tanh() if torch.compiler.is_compiling() else x.relu()
        if FORM == "breaks":
            print("once")
        for block in self.blocks:
            x = block(x)
        return self.head(x)


@torch.compile(dynamic=True)
def criterion(output):
    return output.square().mean()


@torch.compiler.disable
def plain(x):
    return x.exp()


net = Net().to(DEVICE)
optimizer = torch.optim.AdamW(net.parameters())


def train(x):
    y = plain(net(x)).log()
    assert y.sum() != 0
    loss = y.mean() * y.max().item()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()


if FORM in ("whole", "off"):
    os.environ["TORCH_COMPILE_DISABLE"] = str(int(FORM == "off"))
    net = torch.compile(net, mode="reduce-overhead")
    net.load_state_dict(net.state_dict())
    assert net._orig_mod.head is net.head and "_orig_mod.head.bias" in net.state_dict()
    net = nn.DataParallel(net)
elif FORM == "blocks":
    torch._functorch.config.activation_memory_budget = 0.5
    torch._inductor.config.reorder_for_peak_memory = False
    for index in (0, 1):
        net.blocks[index] = torch.compile(net.blocks[index])
        net.blocks[index + 2].compile()
else:
    train = torch.compile(train, backend=show if "dynamo" in sys.argv else "inductor")

for _ in range(1 if "dynamo" in sys.argv else 1000):
    x = torch.randn(8, 16, device=DEVICE)
    if FORM in ("step", "breaks"):
        train(x)
    else:
        criterion(net(x)).backward()
        optimizer.step()
