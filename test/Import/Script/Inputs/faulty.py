"""Goes wrong in the way that its argument names."""

import sys
import time

import torch

fault = sys.argv[1]
model = torch.nn.Linear(3, 4).cuda()
while fault == "waits":
    time.sleep(1)
while fault == "serves":
    model(torch.ones(2, 3).cuda())
if fault == "shapes":
    model(torch.ones(2, 5).cuda()).sum().backward()
