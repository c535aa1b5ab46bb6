from datetime import UTC, datetime, timedelta, timezone
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gemmtune.cache import Database
from gemmtune.formats.exports import export_backup, import_file
from gemmtune.formats.readers import ReadOptions, read_workload
from gemmtune.model import Demand, Guess, Problem
from tests.exports.samples import exported, fallback, like_for, solution, won
from tests.factories import H100, LAYER, MI300X, make_result

sizes = st.sampled_from([1, 2, 16, 100, 4096])
times = st.floats(1e-3, 1e9)
texts = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), max_size=12)
zones = st.sampled_from([UTC, timezone(timedelta(hours=-7))])


@st.composite
def problems(draw):
    rarely = st.sampled_from([False, False, False, True])
    packed = Problem(
        m=draw(sizes),
        n=draw(sizes),
        k=draw(sizes),
        dtype=draw(st.sampled_from(["bf16", "f16", "f32", "f8e4m3fnuz", "i8"])),
        trans_a=draw(st.sampled_from("TN")),
        trans_b="T" if draw(rarely) else "N",
        batch=3 if draw(rarely) else 1,
        beta=float(draw(rarely)),
        epilogue="bias" if draw(rarely) else "none",
    )
    return packed.replace(lda=packed.lda + 8, stride_a=None) if draw(rarely) else packed


def what_the_key_holds(name, problem):
    if name == "hipblaslt-override":
        kinds = (problem.trans_a, problem.trans_b, problem.a_type, problem.c_type, problem.compute_type)
        return (problem.m, problem.n, problem.k, problem.batch, *kinds)
    return problem.replace(beta=0).key if name == "tunableop" else problem.key


@pytest.mark.parametrize("name", ["tunableop", "hipblaslt-override", "aiter", "migraphx"])
@settings(max_examples=40)
@given(chosen=st.lists(problems(), min_size=1, max_size=8, unique_by=lambda problem: problem.key))
def test_each_result_is_either_read_back_from_the_file_or_reported(name, chosen):
    results = [won(problem, index) for index, problem in enumerate(chosen, start=1)]
    like = like_for(name)
    export = exported(name, *results, like=like)

    reported = {omission.problem.key for omission in export.left_out}
    written = {
        result.solution.index: result.problem for result in results if result.problem.key not in reported
    }
    assert export.rows == len(written) or name == "migraphx"  # which has a key for each rank
    winners = read_workload(BytesIO(export.text.encode())).winners if written else ()
    assert {winner.solution.index: what_the_key_holds(name, winner.problem) for winner in winners} == {
        index: what_the_key_holds(name, problem) for index, problem in written.items()
    }
    again = exported(name, *results, merge=export.text)
    assert (again.text, again.replaced, again.kept) == (export.text, export.rows, 0)


results = st.builds(
    make_result,
    st.just(LAYER) | problems(),
    st.sampled_from([MI300X, H100]),
    solution=st.builds(solution, st.integers(0, 99), name=texts),
    time_us=times,
    default_time_us=times,
    verified=st.booleans(),
    alternatives=st.lists(st.builds(fallback, st.just(solution(8)), time_us=times), max_size=1),
    screened_us=st.lists(times, max_size=3),
    notes=st.lists(texts, max_size=2),
    created_at=st.datetimes(datetime(2020, 1, 1), datetime(2026, 1, 1), timezones=zones),
)


def backup_of(database):
    return "".join(export_backup(database)).encode()


def served_by(database):
    return [list(database.results.current(target.id, allow_unverified=True)) for target in (MI300X, H100)]


@settings(max_examples=8)
@given(history=st.lists(st.tuples(results, st.integers(0, 9), st.booleans()), max_size=6), guessed=problems())
def test_a_restored_backup_serves_the_same_results_and_exports_the_same_bytes(history, guessed):
    with (
        TemporaryDirectory() as folder,
        Database(Path(folder, "a")) as old,
        Database(Path(folder, "b")) as new,
    ):
        for result, calls, withdraw in history:
            stored = old.results.add(result)
            old.demand.record(result.target.id, [Demand(problem=result.problem, calls=calls)])
            if withdraw:
                old.results.quarantine(stored.id, "looked wrong")
        old.guesses.add([Guess(problem=guessed, backend="hipblaslt", solution=solution())])
        backup = backup_of(old)
        for _ in range(2):
            import_file(new, BytesIO(backup), "backup", ReadOptions())
            assert backup_of(new) == backup
        assert served_by(new) == served_by(old)
