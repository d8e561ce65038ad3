"""The second call has other weights, so the backward pass goes through the first one's."""

import sys

import torch
import torch.nn.functional as F
from torch import nn
from torch.func import functional_call

batch = int(sys.argv[1])
net = nn.Sequential(nn.Linear(8, 128), nn.Tanh(), nn.Linear(128, 128), nn.Tanh(), nn.Linear(128, 1))
optimizer = torch.optim.Adam(net.parameters())
for _ in range(3):
    x, y = torch.randn(batch, 8), torch.randn(batch, 1)
    slow = dict(net.named_parameters())
    predict = torch.vmap(net) if sys.argv[2:] else net
    grads = torch.autograd.grad(F.mse_loss(predict(x), y), list(slow.values()), create_graph=True)
    fast = {name: p - 0.01 * g for (name, p), g in zip(slow.items(), grads, strict=True)}
    loss = F.mse_loss(functional_call(net, fast, (x,)), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
