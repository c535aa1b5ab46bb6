"""Runs each form of product that PyTorch has. Given a folder, it writes traces of them there."""

import sys
from pathlib import Path

import torch
from torch.nn import functional
from torch.profiler import profile

from tests.support.torch_products import float_products, grouped_products, narrow_products


def train():
    model = torch.nn.Sequential(torch.nn.Linear(12, 20), torch.nn.Linear(20, 28, bias=False))
    x = torch.ones(2, 5, 12, requires_grad=True)
    (model(x) @ torch.ones(28, 36, requires_grad=True)).sum().backward()


def everything():
    products = float_products(torch, "cpu", torch.bfloat16)
    del products["mm off alignment"]  # a trace has no addresses
    products |= narrow_products(torch, "cpu") | grouped_products(torch, "cpu", torch.bfloat16)
    for product in products.values():
        product()
    train()
    x = torch.ones(2, 2, 8, 16)
    with torch.autocast("cpu", torch.bfloat16):
        train()
        torch.mm(x[0, 0], x[0, 0].T)
        torch.baddbmm(x[0], x[0], torch.ones(2, 16, 16))
    with torch.inference_mode():
        functional.linear(x, x[0, 0])
    functional.scaled_dot_product_attention(x, x, x)
    functional.conv2d(x, x[:, :, :3, :3])
    x[0, 0] @ x[0, 0, 0]
    x[0, 0, :0] @ x[0, 0].T
    torch.addbmm(x[0, 0, :, :8], x[0], x[0].mT)
    torch.mm(x[0, 0], x[0, 0].T, out=torch.empty(8, 8).T)
    torch.mm(x[0, 0].int(), x[0, 0].T.int())
    torch._weight_int8pack_mm(x[0, 0], x[0, 0, :4].char(), torch.ones(4))
    torch._grouped_mm(x[0].bfloat16(), x[0].bfloat16().mT)


def write_trace(path, work, *, record_shapes=True):
    with profile(record_shapes=record_shapes) as profiler:
        work()
    profiler.export_chrome_trace(str(path))


if len(sys.argv) == 1:
    everything()
else:
    folder = Path(sys.argv[1])
    write_trace(folder / "everything.json.gz", everything)
    write_trace(folder / "train.json", train)
    write_trace(folder / "shapeless.json", train, record_shapes=False)
