"""The part of `make hardware-report` that says what a candidate costs."""

from benchmarks import candidate_cost, hardware_report
from tests.support.rig import GFX1100


def test_the_report_has_the_wall_time_of_a_candidate(rig, monkeypatch, capsys):
    rig.use(monkeypatch, **GFX1100)
    monkeypatch.setattr("sys.argv", ["candidate_cost", "f16_TN_64_16_64"])
    candidate_cost.main()
    rows = [line.strip("| ").split(" | ") for line in capsys.readouterr().out.splitlines()[-2:]]
    assert [row[:2] for row in rows] == [["f16_TN_64_16_64", "first"], ["f16_TN_64_16_64", "second"]]
    for *_, screened, median_ms, _, longest_ms in rows:
        assert int(screened) >= 1
        assert 0 < float(median_ms) <= float(longest_ms)
    assert candidate_cost.__name__ in hardware_report._STEPS
