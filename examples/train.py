"""A small PyTorch program to try `gemmtune run` on. It knows nothing of gemmtune."""

import time

import torch

STEPS = 300

torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
model = torch.nn.Sequential(torch.nn.Linear(256, 512), torch.nn.GELU(), torch.nn.Linear(512, 256))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
x = torch.randn(48, 256)


def step() -> float:
    loss = (model(x) - x).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss.item()


step()  # the first one loads libraries and kernels, so it is not timed
began_s = time.perf_counter()
losses = [step() for _ in range(STEPS)]
print(f"loss {losses[-1]:.4f}, {STEPS / (time.perf_counter() - began_s):.1f} steps/s")
