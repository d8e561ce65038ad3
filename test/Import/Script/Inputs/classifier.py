"""Loaders with workers, a manual update, and an evaluation that only a long run reaches."""

import argparse

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

parser = argparse.ArgumentParser()
parser.add_argument("--batch-size", type=int, required=True)
parser.add_argument("--width", type=int, default=48)
parser.add_argument("--epochs", type=int, default=100_000)
parser.add_argument("--period", type=int, default=5000)
parser.add_argument("--workers", type=int, default=2)
args = parser.parse_args()
device = "cuda" if torch.cuda.is_available() else "cpu"


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = nn.Linear(args.width, 512)
        self.outer = nn.Linear(512, 10)

    def forward(self, x):
        return self.outer(F.gelu(self.inner(x)))


def evaluate(samples):
    net.eval()
    with torch.no_grad():
        guesses = net(samples.to(device)).argmax(1).cpu().numpy()
    net.train()
    return guesses.mean()


samples, classes = torch.randn(3000, args.width), torch.randint(10, (3000,))
loader = DataLoader(TensorDataset(samples, classes), args.batch_size, num_workers=args.workers)
net = Net().to(device)
optimizer = torch.optim.Adam(net.parameters())
schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1000)
count = 0
for epoch in range(args.epochs):
    for x, y in loader:
        x, y = x.to(device), y.to(device)
        loss = F.cross_entropy(net(x), y)
        if not torch.isfinite(loss):
            raise RuntimeError("the loss diverged")
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        count += 1
        if count % args.period == 0:
            print(f"epoch {epoch}: {loss.item():.3f}, {evaluate(samples[:600].clone())}")
