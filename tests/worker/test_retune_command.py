from gemmtune.cache import Database
from gemmtune.model import Demand, Problem
from tests.factories import H100, MI300X, make_result
from tests.support.cli import run_gemmtune
from tests.support.rig import GFX1100

QUICK = ("--device", "cpu", "--budget", "0.02")
RARE, POPULAR = (Problem(m=size, n=8, k=size, dtype="f32") for size in (32, 16))


def test_an_upgrade_is_carried_over_most_used_first_and_the_old_results_stay(rig, newer_rig, tmp_path):
    (tmp_path / "shapes.csv").write_text("m,n,k,dtype,calls\n1024,512,1024,f16,2\n128,16,128,f16,3\n")
    options = ("--budget", "0.1", "--db", tmp_path / "db", "--json")
    old = run_gemmtune("tune", tmp_path / "shapes.csv", *options, env=rig.env(**GFX1100)).objects
    new = run_gemmtune("retune", *options, env=newer_rig.env(**GFX1100)).objects

    assert [line["problem"]["m"] for line in old] == [1024, 128]
    assert [line["problem"]["m"] for line in new] == [128, 1024]
    assert [line["old_time_us"] for line in new] == [line["time_us"] for line in reversed(old)]
    assert new[0]["target"]["version"] != old[0]["target"]["version"]
    with Database(tmp_path / "db") as database:
        for lines in (old, new):
            assert [result.calls for result in database.results.current(lines[0]["target"]["id"])] == [3, 2]


def test_the_report_says_what_got_faster_and_slower_for_the_chosen_target(cli, tmp_path):
    with Database(tmp_path / "db") as database:
        database.results.add(make_result(RARE, H100))
        database.results.add(make_result(RARE, time_us=1e9))
        database.results.add(make_result(POPULAR, time_us=1e-5))
        database.demand.record(MI300X.id, [Demand(problem=POPULAR, calls=9000)])
    command = ("retune", *QUICK, "--db", tmp_path / "db")

    assert "(--from): there are several targets" in cli(*command, status=1).stderr

    popular, rare, total, coverage, _ = cli(*command, "--from", "mi300x").stdout.splitlines()[-5:]
    assert coverage == "That covers 100% of the FLOPs of the tunable GEMMs asked for on the old target."
    assert (popular.split()[2:4], popular.split()[-1]) == (["16x8x16", "9,000"], "slower")
    assert rare.endswith("faster")
    assert total.startswith("1 faster, 1 slower, 0 the same")


def test_with_no_other_target_there_is_nothing_to_carry_over(cli):
    assert "nothing to carry over" in cli("retune", *QUICK, status=1).stderr
