"""A small PyTorch program to try `gemmtune run` on. It knows nothing of gemmtune."""

import time

import torch

STEPS = 20

torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
model = torch.nn.Sequential(torch.nn.Linear(256, 512), torch.nn.GELU(), torch.nn.Linear(512, 256))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
x = torch.randn(48, 256)

began_s = time.perf_counter()
for _ in range(STEPS):
    loss = (model(x) - x).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
print(f"loss {loss.item():.4f}, {STEPS / (time.perf_counter() - began_s):.1f} steps/s")
