"""Tunes one problem of every kind of GEMM on this machine's GPU, and prints the matrix.

python -m benchmarks.kinds
"""

from typing import Any

from gemmtune.errors import Untunable
from gemmtune.model import Problem, Settings
from gemmtune.tuner.devices import find_devices
from gemmtune.tuner.tuner import Tuner

_BASE = {"m": 1008, "n": 208, "k": 2064, "dtype": "bf16", "trans_a": "T"}
_BLOCKS = {"dtype": "f8e4m3", "scale_a": "block2d", "scale_b": "block"}
KINDS: dict[str, dict[str, Any]] = {
    **{dtype: {"dtype": dtype} for dtype in ("f64", "f32", "f16", "bf16")},
    "TF32": {"dtype": "f32", "compute_type": "tf32"},
    "f16 summed in f16": {"dtype": "f16", "compute_type": "f16"},
    "bf16 to f32": {"d_type": "f32"},
    "fp8 E4M3, scalar scales": {"dtype": "f8e4m3"},
    "fp8 E4M3, row scales": {"dtype": "f8e4m3", "scale_a": "row", "scale_b": "row"},
    "fp8 E4M3 by E5M2 to f16": {"dtype": "f8e4m3", "b_type": "f8e5m2", "d_type": "f16"},
    "fp8 to fp8": {"dtype": "f8e4m3", "d_type": "f8e4m3"},
    "fp8 with bias": {"dtype": "f8e4m3", "epilogue": "bias"},
    "fp8 NT": {"dtype": "f8e4m3", "trans_a": "N", "trans_b": "T"},
    "fp8 FNUZ, scalar scales": {"dtype": "f8e4m3fnuz"},
    "fp8 FNUZ, row scales": {"dtype": "f8e4m3fnuz", "scale_a": "row", "scale_b": "row"},
    "fp8, block scales": _BLOCKS,
    "fp8, block scales in both": _BLOCKS | {"scale_a": "block", "epilogue": "bias"},
    "fp8, 128x128 scales in B": _BLOCKS | {"scale_a": "block", "scale_b": "block2d"},
    "grouped bf16": {"groups": 7},
    "grouped f16 NN": {"groups": 130, "dtype": "f16", "trans_a": "N"},
    "grouped fp8, row scales": {"groups": 7, "dtype": "f8e4m3", "scale_a": "row", "scale_b": "row"},
    "grouped fp8, block scales": _BLOCKS | {"groups": 7},
    "int8 to int32": {"dtype": "i8"},
    "int8 to int32, beta": {"dtype": "i8", "beta": 1},
    **{f"bf16 {a}{b}": {"trans_a": a, "trans_b": b} for a, b in (("N", "N"), ("N", "T"), ("T", "T"))},
    "alpha and beta, C apart": {"alpha": 2, "beta": 1},
    "alpha and beta, in place": {"alpha": 2, "beta": 1, "in_place": True},
    "padded leading dimensions": {"lda": 2112, "ldb": 2080, "ldd": 1024},
    "odd leading dimensions": {"lda": 2065, "ldb": 2067, "ldd": 1009},
    "pointers aligned to 2 bytes": {"alignment": 2},
    "strided batch": {"batch": 6},
    "strided batch, A broadcast": {"batch": 6, "stride_a": 0},
    "interleaved batch": {"batch": 6, "ldd": 6 * 1008, "stride_d": 1008},
    "pointer-array batch": {"batch": 6, "batch_mode": "pointer_array"},
    **{name: {"epilogue": name} for name in ("bias", "relu", "relu_bias", "gelu", "gelu_bias")},
    "low-precision split-K allowed": {"m": 129, "n": 16, "k": 16384, "reduction": "any"},
    "16x1x7200000": {"m": 16, "n": 1, "k": 7_200_000},
    "16x1x7200000 in f32": {"m": 16, "n": 1, "k": 7_200_000, "dtype": "f32"},
    "output of 2.4 GB": {"m": 40_000, "n": 30_000, "k": 64},
}


def problem_of(kind: str) -> Problem:
    return Problem.model_validate(_BASE | KINDS[kind])


def main() -> None:
    with Tuner(find_devices("auto")[0]) as tuner:
        print(f"{tuner.target}\n\n| Kind | Speed-up | Error | Allowed | Timed | Rejected | Seconds |")
        print("|---" * 7 + "|")
        for kind in KINDS:
            try:
                result = tuner.tune(problem_of(kind), Settings(budget_s=0.6))
            except Untunable as reason:
                print(f"| {kind} | {reason} |", flush=True)
                continue
            faults = [r for r in result.rejections if r.reason not in ("workspace", "lossy_reduction")]
            rejected = f"{len(faults)}: {faults[0].solution}: {faults[0].detail}" if faults else "0"
            shown = result if result.has_lt_kernel else result.winner
            print(
                f"| {kind} | {shown.speedup:.2f} | {shown.error:.0e} | {shown.tolerance:.0e} "
                f"| {result.candidates_timed} | {rejected} | {result.tuning_s:.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
