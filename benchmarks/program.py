"""A PyTorch program that knows nothing of gemmtune. `benchmarks.programs` starts it in several ways.

Each line of its standard input is a JSON list: a method of `Program` and its arguments. It answers with a
line of JSON, which is null after a failure.
"""

import gc
import json
import os
import sys
import time
import traceback
from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import Any

import torch
import transformers

from benchmarks.model_cases import CASES, Case, build_model, build_step
from benchmarks.operator_cases import DEVELOPED_ON, HELD_OUT, BlockScaled, Grouped, block_scales
from benchmarks.switching import Race, race

Step = Callable[[], Any]

_TINY = not torch.cuda.is_available()  # toy models, to try the script
_DEVICE = "cpu" if _TINY else "cuda"
# A process has been idle when its turn comes, and its first step then meets cold caches.
_SAMPLE_S, _OPERATOR_SAMPLE_S = 0.25, 0.06
_WARM_UP_STEPS = 3


class RowScaledLinear(torch.nn.Module):
    """An fp8 layer without the cost of computing its activations' scales, which engines fuse into a norm."""

    def __init__(self, weight: torch.Tensor, most_tokens: int) -> None:
        super().__init__()
        self.weight = weight.detach().to(torch.float8_e4m3fn)
        self.weight_scales = torch.ones(1, len(weight), device=weight.device)
        self.token_scales = torch.ones(most_tokens, 1, device=weight.device)

    def scales_for(self, tokens: int) -> tuple[torch.Tensor, torch.Tensor]:
        return self.token_scales[:tokens], self.weight_scales

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        rows = x.flatten(0, -2).to(self.weight.dtype)
        scales = self.scales_for(len(rows))
        return torch._scaled_mm(rows, self.weight.T, *scales, out_dtype=x.dtype).view(*x.shape[:-1], -1)


class BlockScaledLinear(RowScaledLinear):
    """The same with a scale for each 128 by 128 of the weight, and for each 128 of a token."""

    def __init__(self, weight: torch.Tensor, most_tokens: int) -> None:
        super().__init__(weight, most_tokens)
        # A table's layout depends on the token count. The warm-up makes it, so that no graph does.
        self.scales_for = cache(
            partial(block_scales, k=weight.shape[1], out_features=len(weight), device=_DEVICE)
        )


_FP8_LAYERS = {"fp8": RowScaledLinear, "fp8-block": BlockScaledLinear}


@lru_cache(maxsize=1)
def _model(name: str, dtype: str) -> Any:
    _model.cache_clear()
    _free_memory()
    model = build_model(name, "bf16" if dtype in _FP8_LAYERS else dtype, _DEVICE, tiny=_TINY)
    for parent in list(model.model.modules()) if dtype in _FP8_LAYERS else ():  # the head stays in 16 bits
        for key, child in parent.named_children():
            if isinstance(child, torch.nn.Linear):
                setattr(parent, key, _FP8_LAYERS[dtype](child.weight, most_tokens=256))
    return model


def _model_under_graph(case: Case) -> Step:
    return _under_graph(torch.no_grad()(build_step(case, _model(case.model, case.dtype))))


def _operator_under_graph(case: BlockScaled | Grouped) -> Step:
    calls = case.calls()
    return _under_graph(lambda: [call() for call in calls])


def _under_graph(step: Step) -> Step:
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
    if "--enable" in sys.argv:
        from gemmtune.integrations.torch import enable

        enable(model)
    # The prompt and one decoding step. The shorter a step, the less the machine changes within a round.
    lengths = {"min_new_tokens": 2, "max_new_tokens": 2}
    return partial(model.generate, prompt, **lengths, do_sample=False, pad_token_id=0)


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
_BLOCK_CASES = (Case("llama-8b", "fp8-block", 16), Case("llama-8b", "fp8-block", 64))
_MOE_CASES = tuple(Case("qwen3-30b-a3b", "bf16", batch) for batch in (1, 16, 64))
_MODELS = {
    str(case): partial(_model_under_graph, case) for case in (*CASES, *_FP8_CASES, *_BLOCK_CASES, *_MOE_CASES)
}
_OPERATORS = {
    f"{name}: {case}": partial(_operator_under_graph, case)
    for name, cases in (("operator", DEVELOPED_ON), ("held-out", HELD_OUT))
    for case in cases
}
UNDER_GRAPHS = _MODELS | ({} if _TINY else _OPERATORS)
TRAINING = {
    "gpt2 training": partial(_training, compiled=False, batch=8, tokens=1024),
    "gpt2 training compiled": partial(_training, compiled=True, batch=8, tokens=1024),
}
HOST_BOUND = {"llama-1b generate": _generating, "small products": _small_products}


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


class Program:
    def __init__(self) -> None:
        self._case, self._step_s = "", 0.0
        self._step: Step | None = None

    def set_up(self, case: str) -> float:
        self._case, self._step = case, None
        _free_memory()
        torch.manual_seed(0)
        self._step = step = (UNDER_GRAPHS | TRAINING | HOST_BOUND)[case]()
        self._step_s = min(_time_s(step, 1) for _ in range(_WARM_UP_STEPS))
        return self._step_s

    def sample(self) -> float | None:
        """Seconds a step."""
        length_s = _OPERATOR_SAMPLE_S if self._case in _OPERATORS else _SAMPLE_S
        return self._step and _time_s(self._step, max(1, round(length_s / self._step_s)))

    def race(self, length_s: float) -> Race | None:
        if self._case in HOST_BOUND:  # cores differ in speed
            os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
        return self._step and race(partial(_time_s, self._step, 1), length_s)


def main() -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever a library prints must not be taken for an answer
    program = Program()
    for method, *arguments in map(json.loads, sys.stdin):
        try:
            answer = getattr(program, method)(*arguments)
        except Exception:  # one broken case must not cost the others
            traceback.print_exc()
            answer = None
        print(json.dumps(answer), file=answers)


if __name__ == "__main__":
    main()
