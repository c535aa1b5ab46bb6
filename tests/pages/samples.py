"""Made-up results with all their evidence, and names that would do harm if they were not escaped."""

from typing import get_args

from gemmtune.model import Choice, DType, Problem, Rejection, Solution, Target, Timing
from tests.factories import LAYER, MI300X, make_result

HOSTILE = "\"'></title></svg><img src=x onerror=alert(1)><script>alert(2)</script>{{7*7}}[/b]\x1b[2J\u202e"
HOSTILE_LABEL = "".join(filter(str.isprintable, HOSTILE))
HOSTILE_TARGET = Target(
    backend="hipblaslt", version=HOSTILE, arch=HOSTILE, device_name=HOSTILE + "W" * 80, compute_units=1
)
TOKEN_COUNTS = (1, 8, 64, 512)
LOG_WITH_AN_UNREAD_LINE = (
    b"hipblaslt-bench -m 64 -n 32 -k 16 -r f16_r\nhipblaslt-bench -m 8 -n 8 -k 8 -r f32_c\n"
)


def evidenced(problem=LAYER, target=MI300X, *, name="Cijk_made_up", **changes):
    """A result of 40 us that beat one other finalist and a default of 50 us."""
    winner, second, default, broken = (
        Solution(index=index, name=f"{name}_{index}") for index in (1, 2, 3, 4)
    )
    finalists = [
        Timing(solution=solution, time_us=time_us, samples_us=(time_us - 0.5, time_us, time_us + 1))
        for solution, time_us in ((winner, 40), (second, 43), (default, 50))
    ]
    small = Choice(workspace_limit_bytes=0, solution=second, is_default=False, time_us=43, default_time_us=50)
    evidence = {
        "solution": winner,
        "default_solution": default,
        "runners_up": finalists,
        "alternatives": [small],
        "screened_us": [40 * 1.1**rank for rank in range(30)],
        "rejections": [
            Rejection(solution=broken, reason="wrong_result", detail=f"{name} left rows unwritten")
        ],
        "candidates_timed": 30,
        "error": 0.0031,
        "tolerance": 0.02,
    }
    return make_result(problem, target, **{**evidence, **changes})


def hostile_result():
    return evidenced(target=HOSTILE_TARGET, name=HOSTILE + "W" * 400, notes=[HOSTILE], created_by=HOSTILE)


def layer_results():
    """One layer whose speed-up falls as the token count grows."""
    return [evidenced(LAYER.with_n(n), time_us=40 + rank) for rank, n in enumerate(TOKEN_COUNTS)]


def square(size, dtype="f16"):
    return Problem(m=size, n=size, k=size, dtype=dtype)


def every_type():
    """A problem for each type that a roofline tells apart."""
    typed = [square(256 * (place + 2), dtype) for place, dtype in enumerate(get_args(DType))]
    return [*typed, Problem(m=256, n=256, k=256, dtype="f32", compute_type="tf32")]
