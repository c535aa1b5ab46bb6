import pytest

from gemmtune.cache.snapshots import View
from gemmtune.errors import NotFound, Refused
from gemmtune.model import Choice, Demand, Guess, Problem, Rejection, Solution, Target, Timing
from tests.cache.helpers import TARGET, UPGRADED, demands, miss_reason, served_index, won_by
from tests.factories import H100, LAYER, MI300X

EVIDENCE = {
    "runners_up": (Timing(solution=Solution(index=2), time_us=41, samples_us=(40.5, 41.5)),),
    "rejections": (Rejection(solution=Solution(index=3), reason="crashed", detail="SIGSEGV"),),
}


def test_a_result_is_served_briefly_and_kept_whole(db):
    result = won_by(0, **EVIDENCE)
    stored = db.results.add(result)
    assert stored.current
    assert db.results.lookup(TARGET, [LAYER]) == [result.brief()]
    assert db.results.lookup_json(TARGET, [LAYER.key]) == [result.brief().model_dump_json()]
    assert db.results.get(stored.id[:8].upper()).result == result


def test_another_spelling_of_the_problem_finds_it(db):
    db.results.add(won_by(1, LAYER.replace(alpha=2.0)))
    assert served_index(db, LAYER.replace(alpha=0.5, stride_a=7)) == 1


def test_a_long_batch_is_answered_in_order_with_gaps_and_repeats(db):
    db.backup.restore(won_by(n, LAYER.with_n(n)) for n in (2, 1100))
    sizes = [1100, *range(1, 1101), 2]
    found = db.results.lookup(TARGET, [LAYER.with_n(n) for n in sizes])
    assert [each and each.solution.index for each in found] == [n if n in (2, 1100) else None for n in sizes]


def test_a_retune_is_appended_and_becomes_current(db):
    db.results.add(won_by(1))
    db.results.add(won_by(2, day=1))
    assert [(each.solution.index, each.current) for each in db.results.history(TARGET, LAYER)] == [
        (2, True),
        (1, False),
    ]


def test_a_retune_wins_even_if_its_makers_clock_is_behind(db):
    db.results.add(won_by(1, day=300))
    assert db.results.add(won_by(2, day=0)).current


def test_delivering_a_result_again_changes_nothing(db):
    db.results.add(won_by(1))
    db.results.add(won_by(2, day=1))
    revisions = db.targets.revisions()
    assert not db.results.add(won_by(1)).current
    assert len(db.results.history(TARGET, LAYER)) == 2
    assert db.targets.revisions() == revisions


def test_an_unchecked_result_never_displaces_a_checked_one(db):
    db.results.add(won_by(1))
    assert not db.results.add(won_by(2, day=1, verified=False, time_us=1)).current
    assert served_index(db, allow_unverified=True) == 1


def test_an_unchecked_result_is_served_only_if_allowed(db):
    db.results.add(won_by(1, verified=False))
    assert miss_reason(db) == "unverified"
    assert db.results.snapshot_as(View(TARGET)).size == len(list(db.results.current(TARGET))) == 0
    assert served_index(db, allow_unverified=True) == 1
    assert db.results.snapshot(TARGET).size == 1
    assert len(list(db.results.current(TARGET, allow_unverified=True))) == 1


@pytest.mark.parametrize("result", [won_by(1, borrowed_from_n=64), won_by(1, LAYER.with_n(0))])
def test_what_was_never_measured_is_never_stored(db, result):
    with pytest.raises(Refused):
        db.results.add(result)
    with pytest.raises(Refused):
        db.backup.restore([result])
    assert list(db.backup.dump()) == []


def test_a_request_gets_the_fastest_solution_that_fits_its_workspace(db):
    small = Solution(index=2, workspace_bytes=100)
    choice = Choice(
        workspace_limit_bytes=100, solution=small, is_default=False, time_us=45, default_time_us=50
    )
    db.results.add(won_by(1, solution=Solution(index=1, workspace_bytes=2**33), alternatives=(choice,)))
    assert [served_index(db, workspace_bytes=size) for size in (None, 2**33, 100)] == [1, 1, 2]
    assert miss_reason(db, workspace_bytes=99) == "workspace"


def test_a_miss_names_the_target_that_has_the_result_and_how_it_differs(db):
    db.results.add(won_by(1, target=H100))
    db.results.add(won_by(1, target=UPGRADED))
    assert miss_reason(db) == "other_targets"
    elsewhere, nowhere, empty = db.results.explain_misses(TARGET, [LAYER, LAYER.with_n(3), LAYER.with_n(0)])
    assert f"{UPGRADED.id}, which has version '100300', not '100200'" in elsewhere.detail
    assert (nowhere.reason, empty.reason) == ("untuned", "empty")


def test_current_results_come_most_used_first(db):
    db.backup.restore(won_by(n, LAYER.with_n(n)) for n in (1, 2, 3))
    db.demand.record(TARGET, [*demands(2, calls=90), *demands(3, calls=5)])
    assert [(each.problem.n, each.calls) for each in db.results.current(TARGET)] == [(2, 90), (3, 5), (1, 0)]


def test_the_largest_problem_and_counts_fit_the_columns(db):
    huge = Problem(m=2**31 - 1, n=2**31 - 1, k=2**31 - 1, dtype="i8", d_type="i8")
    db.results.add(won_by(1, huge))
    for _ in range(2):
        db.demand.record_hits(TARGET, {huge.key: 2**64})
        db.demand.record_misses(TARGET, [Demand(problem=huge, calls=2**63 - 1)] * 2)
    assert next(db.results.current(TARGET)).calls == db.targets.summaries()[0].hits == 2**63 - 1


@pytest.mark.parametrize(
    "text", ["", "%", "' OR 1=1 --", "\0", "\ud800", "f" * 5000], ids=lambda text: ascii(text[:12])
)
def test_an_id_that_nothing_has_is_not_found_whatever_its_characters(db, text):
    db.results.add(won_by(1))
    for find in (db.results.get, db.results.quarantine, db.jobs.get, db.jobs.cancel, db.tokens.revoke):
        with pytest.raises(NotFound):
            find(text)
    assert db.results.lookup(text, [LAYER]) == [None]
    assert db.tokens.authenticate(text) is None


def test_an_ambiguous_result_id_is_refused(db):
    db.backup.restore(won_by(n, day=n) for n in range(17))
    firsts = [each.id[0] for each in db.backup.dump()]
    with pytest.raises(Refused, match="give more"):
        db.results.get(max(firsts, key=firsts.count))


def test_a_target_is_found_by_a_unique_prefix(db):
    assert db.targets.resolve(None) == MI300X
    db.targets.add(H100)
    assert db.targets.resolve(H100.id[:7]) == db.targets.resolve(H100.id[3:9]) == H100
    with pytest.raises(Refused, match="NVIDIA H100"):
        db.targets.resolve("t1-")
    with pytest.raises(NotFound, match=MI300X.id):
        db.targets.resolve("nope")


def test_hints_come_from_neighbours_other_libraries_guesses_and_similar_sizes(db):
    other_gpu = Target(**{**dict(MI300X), "id": "", "arch": "gfx90a"})
    db.backup.restore(
        [
            won_by(100),
            won_by(1, LAYER.with_n(120)),
            won_by(2, LAYER.with_n(256)),
            won_by(3, LAYER.with_n(16)),
            won_by(4, target=UPGRADED),
            won_by(5, target=other_gpu, day=1),
            won_by(7, Problem.linear(128, 4096, 8192, "bf16")),
            won_by(90, target=H100),
            won_by(91, Problem.linear(128, 4096, 6144, "f16")),
            won_by(92, LAYER.with_n(127), UPGRADED),
        ]
    )
    db.guesses.add(
        Guess(problem=LAYER, backend=backend, solution=Solution(index=index))
        for backend, index in (("hipblaslt", 6), ("cublaslt", 93))
    )
    guidance = db.results.guidance(MI300X, LAYER)
    assert [hint.index for hint in guidance.hints] == [1, 2, 3, 4, 5, 6, 7]
    assert guidance.incumbent.index == 100


def test_neighbours_are_the_nearest_on_both_sides_with_their_evidence(db):
    db.backup.restore(won_by(n, LAYER.with_n(n), **EVIDENCE) for n in (*range(90, 128), 4096))
    db.results.add(won_by(1, LAYER.with_n(129), verified=False))
    found = db.results.neighbours(TARGET, LAYER)
    assert {result.problem.n for result in found} == {*range(120, 128), 4096}
    assert all(result.runners_up for result in found)


def test_a_guess_is_stored_once_and_never_served(db):
    guess = Guess(problem=LAYER, backend="hipblaslt", solution=Solution(index=0), source="tunableop")
    assert [db.guesses.add([guess, guess]), db.guesses.add([guess])] == [1, 0]
    assert list(db.guesses.all()) == [guess]
    assert served_index(db, allow_unverified=True) is None
