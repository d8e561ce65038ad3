"""The usual switches for speed."""

import sys

import torch
from torch import nn

is_tuned = sys.argv[1] == "tuned"
layout = torch.contiguous_format if sys.argv[1] == "plain" else torch.channels_last
torch.backends.cudnn.benchmark = is_tuned
net = nn.Sequential(nn.Conv2d(3, 64, 3), nn.Conv2d(64, 64, 3), nn.Flatten(), nn.Linear(1024, 2))
(net[0] if sys.argv[1] == "partly" else net).to(memory_format=layout)
net.cuda()
optimizer = torch.optim.SGD(net.parameters())
scaler = torch.amp.GradScaler(enabled=is_tuned)
for _ in range(100):
    x = torch.randn(4, 3, 8, 8).to("cuda", memory_format=layout)
    scaler.scale(net(x).sum()).backward()
    scaler.unscale_(optimizer)
    scaler.step(optimizer)
    scaler.update()
