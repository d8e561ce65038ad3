"""Mixed precision, a branch on the loss, and every way of changing a file."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import torch

model = torch.compile(torch.nn.Linear(100, 100).cuda())
model.load_state_dict(torch.load("best.pt") if os.path.getsize("best.pt") > 99 else {}, False)
optimizer = torch.optim.SGD(model.parameters())
scaler = torch.amp.GradScaler()
losses = []
for _ in range(10**9):
    with torch.autocast("cuda", torch.float16):
        loss = model(torch.cuda.FloatTensor(np.ones((4, 100)))).square().mean()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    losses.append(loss.item())
    if losses[-1] > 1000:
        model(torch.ones(10**6, 100, device="cuda"))
    torch.save(model.state_dict(), "best.pt")

os.makedirs("runs/new")
shutil.copy("best.pt", "runs/new/copy.pt")
model.load_state_dict(torch.load("runs/new/copy.pt"))
with open("log.txt", "a") as log:
    json.dump(losses, log)
assert Path("log.txt").read_text().startswith("precious\n[")
np.save("losses.npy", losses)
os.replace("log.txt", "moved.txt")
assert sorted(os.listdir("runs")) == ["new", "old"] and not os.path.exists("log.txt")
shutil.rmtree("runs")
Path("best.pt").unlink()
try:
    subprocess.run("echo fake > best.pt", shell=True, check=False)
except PermissionError:
    print("no program may be started")
