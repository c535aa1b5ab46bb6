"""nvmath-python's autotuner as a peer."""

import time
from contextlib import ExitStack

import torch

from benchmarks.retime import Call, Operands


def nvmath_pick(operands: Operands, plans: ExitStack) -> tuple[Call, float]:
    """What `Matmul.autotune` chooses for the same tensors, and how long it takes."""
    from nvmath.bindings import cublasLt
    from nvmath.linalg.advanced import Matmul

    left, right = operands.factors(operands.weights[0])
    scales = {"a": 1, "b": 1} if operands.scales else None
    options = {"memory_limit": 32 << 20} | ({"result_type": 14} if scales else {})  # CUDA_R_16BF
    began_s = time.perf_counter()
    plan = plans.enter_context(Matmul(left, right, options=options, quantization_scales=scales))
    plan.plan()
    plan.autotune()
    tuning_s, algo = time.perf_counter() - began_s, plan.algorithms[0].as_numpy()
    out, workspace = operands.out.data_ptr(), torch.empty(32 << 20, dtype=torch.uint8, device="cuda")

    def launch(weight: torch.Tensor) -> None:
        # The call that `execute` makes, less the allocations that a graph cannot hold.
        stream = torch.cuda.current_stream().cuda_stream
        cublasLt.matmul(
            plan.handle, plan.mm_desc.ptr, plan.alpha_ptr, left.data_ptr(), plan.a_layout.ptr,
            weight.data_ptr(), plan.b_layout.ptr, plan.beta_ptr, out, plan.c_layout.ptr, out,
            plan.d_layout.ptr, algo.ctypes.data, workspace.data_ptr(), workspace.nbytes, stream,
        )  # fmt: skip

    return launch, tuning_s
