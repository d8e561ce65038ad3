"""Lazy layers, sizes that come from counts, lists with an item for each sample, and a leak."""

import random
import sys

import torch
import torch.nn.functional as F
from torch import nn

batch, nodes = int(sys.argv[1]), 6
device = "cuda" if torch.cuda.is_available() else "cpu"
net = nn.Sequential(nn.LazyLinear(128), nn.ReLU(), nn.LazyLinear(20)).to(device)
optimizer = torch.optim.Adam(net.parameters())
total = 0
for _ in range(3):
    optimizer.zero_grad()
    counts = torch.tensor([nodes] * batch, device=device)
    graph = torch.arange(batch, device=device).repeat_interleave(counts, output_size=batch * nodes)
    scores = net(torch.randn(batch * nodes, 16, device=device))
    sums = torch.zeros(batch, 20, device=device).index_add(0, graph, scores)
    means = sums / torch.bincount(graph, minlength=batch)[:, None]
    loss = F.mse_loss(means, means[random.sample(range(batch), batch)])
    labels = torch.randint(1, 20, (2 * batch,), device=device)
    paths = scores.view(nodes, batch, 20).log_softmax(2)
    loss = loss + F.ctc_loss(paths, labels, [nodes] * batch, [2] * batch)
    loss.backward()
    optimizer.step()
    total += loss
