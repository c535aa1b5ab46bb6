"""Made-up values for tests that need no device."""

from gemmtune.model import Choice, Problem, ProviderBuild, Result, Solution, Target
from gemmtune.model.result_lines import parse_result_line

MI300X = Target(
    backend="hipblaslt",
    version="100200",
    revision="abc123",
    build_digest="0" * 16,
    arch="gfx942:sramecc+:xnack-",
    device_name="AMD Instinct MI300X",
    compute_units=304,
)
H100 = Target(
    backend="cublaslt",
    version="130100",
    build_digest="1" * 16,
    arch="sm_90",
    device_name="NVIDIA H100 80GB HBM3",
    compute_units=132,
)
LAYER = Problem.linear(tokens=128, in_features=4096, out_features=6144, dtype="bf16")
GENERATED = Solution(provider="future", name="split_k")
TRITON_BUILD = ProviderBuild(name="triton", version="3.6.0")
TILED = Solution(provider="triton", name="128x64x64 split=1 stages=4 warps=4 loads=tma triton=3.6.0")


def make_result(problem=LAYER, target=MI300X, **changes):
    fields = {
        "solution": Solution(index=7, name="Cijk_made_up"),
        "is_default": False,
        "time_us": 40.0,
        "default_time_us": 50.0,
        "verified": True,
    }
    return Result(problem=problem, target=target, **{**fields, **changes})


def won_by_triton(problem=LAYER, target=MI300X, **changes):
    """A result whose Lt winner is the default, and whose `best` is 2.5 times as fast."""
    best = make_best(TILED).model_copy(update={"time_us": 20})
    fields = {"is_default": True, "time_us": 50, "best": best, "providers": (TRITON_BUILD,)}
    return make_result(problem, target, **{**fields, **changes})


def results_in(snapshot):
    return tuple(
        parse_result_line(entry.line) for part in snapshot.parts.values() for entry in part.entries()
    )


def make_best(solution=GENERATED):
    """For `Result.best`."""
    return Choice(
        workspace_limit_bytes=0, solution=solution, is_default=False, time_us=30, default_time_us=50
    )
