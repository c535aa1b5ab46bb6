"""How far a checked result may be from the exact product, stated apart from the tuner's own tolerance."""

# The largest error over the output's RMS. Rounding to the output type moves a value by up to half its
# epsilon, and the largest values are a few times the RMS. The wide types are limited by their sums instead.
_BY_OUTPUT = {"f64": 1e-12, "f32": 2e-5, "f16": 4e-3, "bf16": 3e-2, "i32": 0, "i8": 0}
_FP8_OUTPUT = 0.4
_SUMMED_IN_F16 = 4e-2
_LONG_K = 10_000  # beyond this, the error of the sums may grow in step with K


def error_bound(result):
    problem = result.problem
    if problem.compute_type == "f16":
        return _SUMMED_IN_F16
    bound = _FP8_OUTPUT if problem.d_type.startswith("f8") else _BY_OUTPUT[problem.d_type]
    if problem.d_type in ("f64", "f32"):
        bound *= max(1, problem.k / _LONG_K)
    return 4 * bound if result.solution.lossy_reduction else bound  # each slice of K is rounded


def assert_accurate(result):
    assert result.verified
    assert result.error <= error_bound(result)
