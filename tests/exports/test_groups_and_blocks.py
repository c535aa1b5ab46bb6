"""No other tool's key holds groups or block scales. A backup holds them whole."""

from io import BytesIO

import pytest

from gemmtune.cache import Database
from gemmtune.formats.exports import export_backup, import_file
from gemmtune.formats.readers import ReadOptions, Unreadable
from gemmtune.model import Problem, Solution
from gemmtune.model.solution import NO_LT_KERNEL
from tests.exports.samples import exported, fallback, like_for, withdrawn, won

FORMATS = ["tunableop", "hipblaslt-override", "aiter", "migraphx"]
DENSE = Problem.linear(128, 256, 512, "bf16")
GROUPED = DENSE.replace(groups=8)
BLOCKS = Problem.linear(128, 256, 512, "f8e4m3fnuz", scale_a="block2d", scale_b="block")


def without_lt_kernel(problem, **changes):
    best = fallback(Solution(provider="triton", name="made_up"))
    return won(problem, solution=NO_LT_KERNEL, is_default=True, best=best, **changes)


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("result_of", [won, without_lt_kernel])
def test_they_get_no_row_and_the_report_says_why(name, result_of):
    kinds = {GROUPED: "groups", BLOCKS: "block scales", BLOCKS.replace(groups=8): "groups or block scales"}
    made = exported(name, *map(result_of, kinds), like=like_for(name))
    assert (made.rows, "512" in made.text) == (0, False)
    assert {each.problem: (each.reason, each.detail) for each in made.left_out} == {
        problem: ("no_key", f"the format has no key for {kind}") for problem, kind in kinds.items()
    }


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("other", [without_lt_kernel(GROUPED, calls=100), withdrawn(won(GROUPED))])
def test_they_do_not_affect_the_row_of_the_dense_problem_with_their_sizes(name, other):
    alone = exported(name, won(DENSE), like=like_for(name))
    assert alone.rows
    assert exported(name, won(DENSE), other, like=like_for(name)).text == alone.text
    assert exported(name, other, merge=alone.text).kept == alone.rows


def test_a_backup_holds_them_whole(tmp_path):
    results = [won(DENSE), won(BLOCKS), *map(without_lt_kernel, (GROUPED, BLOCKS.replace(groups=8)))]
    with Database(tmp_path / "old.db") as old, Database(tmp_path / "new.db") as new:
        old.backup.restore(results)
        backup = "".join(export_backup(old))
        assert import_file(new, BytesIO(backup.encode()), "backup", ReadOptions()).results == len(results)
        assert "".join(export_backup(new)) == backup
        restored = new.results.current(results[0].target.id)
        assert {(each.problem, each.solution, each.best) for each in restored} == {
            (each.problem, each.solution, each.best) for each in results
        }


def test_an_imported_table_is_known_by_its_name_and_gives_no_guess_for_a_plain_problem(tmp_path):
    table = BytesIO(b"cu_num,M,N,K,libtype,solidx\n304,128,512,256,hipblaslt,7\n")
    with Database(tmp_path / "results.db") as database:
        import_file(database, table, "a8w8_blockscale_tuned_gemm.csv", ReadOptions(fp8="fnuz"))
        assert [guess.problem for guess in database.guesses.all()] == [BLOCKS]
        with pytest.raises(Unreadable, match="not supported"):
            import_file(database, table, "a4w4_blockscale_tuned_gemm.csv", ReadOptions())
