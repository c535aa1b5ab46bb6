"""A PyTorch program that knows nothing of gemmtune. `benchmarks.programs` starts it in several ways.

It reads a case's name on standard input and sets that up, or an empty line and times a sample of the case.
The line LOAD has PyTorch load its plug-ins, for a process that was told not to at its start.
"""

import gc
import os
import sys
import time
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import torch
import transformers

from benchmarks.model_cases import CASES, Case, build_model, build_step

Step = Callable[[], Any]

LOAD = "load"

_TINY = not torch.cuda.is_available()  # toy models, to try the script
_DEVICE = "cpu" if _TINY else "cuda"
# A process has been idle when its turn comes, and its first step then meets cold caches.
_SAMPLE_S = 0.25
_WARM_UP_STEPS = 3


class RowScaledLinear(torch.nn.Module):
    """An fp8 layer without the cost of computing its activations' scales, which engines fuse into a norm."""

    def __init__(self, weight: torch.Tensor, most_tokens: int) -> None:
        super().__init__()
        self.weight = weight.detach().to(torch.float8_e4m3fn)
        self.weight_scales = torch.ones(1, len(weight), device=weight.device)
        self.token_scales = torch.ones(most_tokens, 1, device=weight.device)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        rows = x.flatten(0, -2).to(self.weight.dtype)
        scales = self.token_scales[: len(rows)], self.weight_scales
        return torch._scaled_mm(rows, self.weight.T, *scales, out_dtype=x.dtype).view(*x.shape[:-1], -1)


@lru_cache(maxsize=1)
def _model(name: str, dtype: str) -> Any:
    _model.cache_clear()
    _free_memory()
    model = build_model(name, dtype.replace("fp8", "bf16"), _DEVICE, tiny=_TINY)
    for parent in list(model.model.modules()) if dtype == "fp8" else ():  # the head stays in 16 bits
        for key, child in parent.named_children():
            if isinstance(child, torch.nn.Linear):
                setattr(parent, key, RowScaledLinear(child.weight, most_tokens=256))
    return model


def _under_graph(case: Case) -> Step:
    step = torch.no_grad()(build_step(case, _model(case.model, case.dtype)))
    for _ in range(_WARM_UP_STEPS):
        step()
    if _TINY:
        return step
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return lambda inputs=step: graph.replay()  # the graph reads the step's inputs, so they must stay


def _generating() -> Step:
    model, prompt = _model("llama-1b", "bf16"), torch.randint(100, (4, 24), device=_DEVICE)
    # cuDNN's attention would build a plan for every new length, which takes longer than all the rest.
    torch.backends.cuda.enable_cudnn_sdp(False)
    return partial(
        model.generate, prompt, min_new_tokens=16, max_new_tokens=16, do_sample=False, pad_token_id=0
    )


def _training(*, compiled: bool, batch: int, tokens: int) -> Step:
    config = transformers.GPT2Config(**({"n_layer": 1, "n_embd": 24, "vocab_size": 99} if _TINY else {}))
    config.use_cache = False
    with torch.device(_DEVICE):
        model = transformers.GPT2LMHeadModel(config).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)
    text = torch.randint(config.vocab_size, (batch, 16 if _TINY else tokens), device=_DEVICE)
    forward = torch.compile(model) if compiled else model

    def step() -> float:
        with torch.autocast(_DEVICE, torch.bfloat16):
            loss = forward(text, labels=text).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return step


def _small_products() -> Step:
    x = torch.randn(32, 32, device=_DEVICE)

    def step() -> None:
        for _ in range(1000):
            x @ x

    return step


_FP8_CASES = (Case("llama-8b", "fp8", 16), Case("llama-70b-tp8", "fp8", 16))
UNDER_GRAPHS = {str(case): partial(_under_graph, case) for case in (*CASES, *_FP8_CASES)}
TRAINING = {
    "gpt2 training": partial(_training, compiled=False, batch=8, tokens=1024),
    "gpt2 training compiled": partial(_training, compiled=True, batch=8, tokens=1024),
}
HOST_BOUND = {"llama-1b generate": _generating, "small products": _small_products}


def _load() -> None:
    torch._import_device_backends()
    if "--enable" in sys.argv:
        from gemmtune.integrations.torch import enable

        enable(_model("llama-1b", "bf16"))


def _free_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()


def _time_s(step: Step, repeats: int) -> float:
    began_s = time.perf_counter()
    for _ in range(repeats):
        step()
    if not _TINY:
        torch.cuda.synchronize()
    return (time.perf_counter() - began_s) / repeats


def main() -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever a library prints must not be taken for an answer
    step, time_s, all_cores, cores = None, 1.0, os.sched_getaffinity(0), set()
    for line in sys.stdin:
        if (name := line.strip()) == LOAD:
            _load()
            print(0, file=answers)
        elif name:
            step = None
            os.sched_setaffinity(0, all_cores)
            # Cores differ in speed, so where the host is the limit all processes take their turns on one.
            cores = {max(all_cores)} if name in HOST_BOUND else all_cores
            _free_memory()
            torch.manual_seed(0)
            step = (UNDER_GRAPHS | TRAINING | HOST_BOUND)[name]()
            time_s = min(_time_s(step, 1) for _ in range(_WARM_UP_STEPS))
            print(0, file=answers)
        elif step:
            os.sched_setaffinity(0, cores)
            time_s = _time_s(step, max(1, round(_SAMPLE_S / time_s)))
            print(time_s, file=answers)


if __name__ == "__main__":
    main()
