"""Two models, a critic that is frozen in turn, chunks of the batch, and a late unfreezing."""

import sys

import torch
from torch import nn

batch, steps = map(int, sys.argv[1:])
if batch > 4096:
    print("that is a large batch")
device = "cuda" if torch.cuda.is_available() else "cpu"
maker = nn.Sequential(nn.Linear(16, 400), nn.ReLU(), nn.Linear(400, 300)).to(device)
critic = nn.Sequential(nn.Linear(300, 200), nn.Tanh(), nn.Linear(200, 1)).to(device)
maker[2].requires_grad_(False)
for_maker = torch.optim.AdamW(maker.parameters())
for_critic = torch.optim.SGD(critic.parameters(), momentum=0.9)


def judge(samples):
    return torch.cat([critic(samples[at : at + 64]) for at in range(0, len(samples), 64)]).mean()


step = 0
while step < steps:
    if step == steps // 2:
        maker.requires_grad_(True)
    fake = maker(torch.randn(batch, 16, device=device))
    for each in critic.parameters():
        each.requires_grad, each.grad = True, None
    (judge(fake.detach()) - judge(torch.rand(batch, 300).to(device))).backward()
    for_critic.step()
    critic.requires_grad_(False)
    for_maker.zero_grad()
    judge(fake).backward()
    nn.utils.clip_grad_norm_(maker.parameters(), 1.0)
    for_maker.step()
    step += 1
