from gemmtune import evidence
from gemmtune.model import Choice, Solution, StoredResult
from tests.factories import make_result


def stored(**changes):
    return StoredResult(**dict(make_result(**changes)))


def test_another_providers_faster_kernel_is_named_with_its_provider():
    faster = Solution(provider="triton", name="split_k_4")
    best = Choice(
        workspace_limit_bytes=0, solution=faster, is_default=False, time_us=25.0, default_time_us=50.0
    )
    result = stored(is_default=True, best=best)
    groups = evidence.fact_groups(result)
    facts = groups["Winner"]
    assert groups["Fallback"]["Time"] == "40.0 µs; it is the default"
    assert (facts["Provider"], facts["Kernel"]) == ("triton", "split_k_4")
    assert "triton" in evidence.verdict(result)
    assert "Fallback" not in evidence.fact_groups(stored())


def test_the_winners_kernel_is_the_winner_under_any_index():
    result = stored()
    assert evidence.role(result, Solution(index=8, name=result.solution.name)) == "winner"
    assert evidence.role(result, Solution(index=8, name="Cijk_other")) == ""
