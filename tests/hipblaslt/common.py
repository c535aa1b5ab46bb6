from gemmtune.model import Problem, Settings, Solution

WORKSPACE = 76 << 20
EXHAUSTIVE = Settings(exhaustive=True)
# On gfx90a it has over a thousand solutions, most of which split K.
LAYER = Problem.linear(tokens=128, in_features=4096, out_features=4096, dtype="bf16")


def small(**changes):
    return Problem(
        **{"m": 200, "n": 40, "k": 1000, "dtype": "bf16", "trans_a": "T", "trans_b": "T", **changes}
    )


def candidates(plan, workspace_bytes=WORKSPACE, hints=()):
    return list(iter(plan.space(workspace_bytes, hints, exhaustive=True).propose, None))


def bare(solution):
    """As another tool would store it."""
    return Solution(index=solution.index)


def honest_result(tuner, **changes):
    """A result whose winner is not the default."""
    results = (tuner.tune(small(**{"n": n, **changes}), EXHAUSTIVE) for n in range(40, 1000, 67))
    return next(result for result in results if not result.is_default)


def rejection_of(solution, result):
    return next(rejection for rejection in result.rejections if rejection.solution.name == solution.name)
