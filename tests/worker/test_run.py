import signal
import threading
from threading import Barrier, Event
from types import SimpleNamespace

import pytest

from gemmtune.cache import Database
from gemmtune.errors import DatabaseUnavailable, DeviceUnavailable, Untunable
from gemmtune.formats.readers import GRAPH_TOKENS
from gemmtune.model import Demand, Settings, Solution
from gemmtune.model.comparison import change
from gemmtune.model.retry import MAX_ATTEMPTS
from gemmtune.model.schedule import SWEEP_BUDGET_S, Effort, by_importance
from gemmtune.worker.outcome import Solved, gain
from gemmtune.worker.run import Run
from tests.factories import H100, MI300X, make_result
from tests.support.waiting import PATIENCE_S, eventually
from tests.worker.scripted import ScriptedTuner, demands, layer

SWEEP = by_importance(demands(*map(layer, GRAPH_TOKENS)))


class Unwatched:
    def started(self, demand):
        pass

    def ended(self, outcome):
        pass


@pytest.fixture
def store(tmp_path):
    with Database(tmp_path / "results.db") as database:
        yield database


def execute(store, tuners, workload, guesses=None, *, settings=None, **effort):
    run = Run(store, tuners, workload, Effort(settings or Settings(), **effort), guesses)
    run.execute(Unwatched())
    return run


def calls_of(store, workload, **effort):
    tuner = ScriptedTuner()
    execute(store, [tuner], workload, **effort)
    return tuner.calls


def stored_problems(store, target=MI300X):
    return {result.problem for result in store.results.current(target.id, allow_unverified=True)}


def test_problems_are_ordered_by_calls_times_time():
    rare_large, frequent_small, rare_small = (
        Demand(problem=layer(4096), calls=1),
        Demand(problem=layer(1), calls=1000),
        Demand(problem=layer(2), calls=2),
    )
    assert by_importance([rare_small, rare_large, frequent_small]) == [frequent_small, rare_large, rare_small]


def test_the_gain_is_weighted_by_time():
    doubled = Solved(Demand(problem=layer(1), calls=3), make_result(time_us=10, default_time_us=20), "tuned")
    flat = Solved(Demand(problem=layer(2), calls=1), make_result(time_us=90, default_time_us=90), "cached")
    assert gain([doubled, flat]) == pytest.approx(150 / 120)


@pytest.mark.parametrize(
    ("new_us", "spread", "verdict"),
    [(30, 0, "faster"), (50, 0, "slower"), (40.4, 0, "same"), (44, 0.2, "same")],
)
def test_a_change_within_the_noise_is_no_change(new_us, spread, verdict):
    assert change(40, new_us, 0, spread) == verdict


def test_each_result_is_stored_before_the_next_problem_starts(store):
    seen = []
    tuner = ScriptedTuner(before=lambda *_: seen.append(len(stored_problems(store))))
    execute(store, [tuner], demands(layer(1), layer(2), layer(3)))
    assert seen == [0, 1, 2]


@pytest.mark.parametrize(
    ("again", "tunes"),
    [
        (Settings(), False),
        (Settings(budget_s=1), False),
        (Settings(verify=False), False),
        (Settings(workspace_bytes=0), False),
        (Settings(budget_s=3), True),
        (Settings(exhaustive=True), True),
        (Settings(workspace_bytes=1 << 30), True),
    ],
)
def test_only_more_effort_tunes_a_cached_problem_again(store, again, tunes):
    calls_of(store, demands(layer(8)))
    run = execute(store, [ScriptedTuner()], demands(layer(8)), settings=again)
    assert [entry.how for entry in run.solved] == ["tuned" if tunes else "cached"]


def test_a_cached_winner_that_needs_more_workspace_than_is_allowed_does_not_count(store):
    store.results.add(make_result(layer(8), solution=Solution(index=1, workspace_bytes=1 << 20)))
    assert calls_of(store, demands(layer(8)), settings=Settings(workspace_bytes=0))


def test_a_forced_run_races_the_incumbent(store):
    store.results.add(current := make_result(layer(8)))
    [call] = calls_of(store, demands(layer(8)), force=True)
    assert call.incumbent == current.solution


def test_an_unchecked_result_behind_a_checked_one_is_reported_as_such(store):
    store.results.add(make_result(layer(8)))
    run = execute(store, [ScriptedTuner()], demands(layer(8)), settings=Settings(verify=False), force=True)
    assert [entry.how for entry in run.solved] == ["outranked"]


def test_a_files_own_winners_are_the_first_hints_on_their_backend(store):
    ours, foreign = Solution(index=5), Solution(index=6)
    guesses = {("hipblaslt", layer(8).key): [ours], ("cublaslt", layer(8).key): [foreign]}
    [call] = calls_of(store, demands(layer(8)), guesses=guesses)
    assert call.hints == (ours,)


def test_call_counts_are_stored(store):
    calls_of(store, [Demand(problem=layer(8), calls=700)])
    assert [result.calls for result in store.results.current(MI300X.id)] == [700]


def test_an_empty_problem_never_reaches_a_tuner(store):
    assert [call.problem for call in calls_of(store, demands(layer(0), layer(1)))] == [layer(1)]


def test_a_sweep_starts_each_size_from_its_neighbour_on_a_small_budget(store):
    first, *rest = calls = calls_of(store, SWEEP, quick_sweeps=True)
    assert first.settings.budget_s == Settings().budget_s
    assert {call.settings.budget_s for call in rest} == {SWEEP_BUDGET_S}
    assert [call.hints[0].index for call in rest] == [call.problem.n for call in calls[:-1]]


def test_a_sweep_is_cached_for_the_same_command_but_not_for_a_chosen_budget(store):
    calls_of(store, SWEEP[:12], quick_sweeps=True)
    assert calls_of(store, SWEEP[:12], quick_sweeps=True) == []
    assert len(calls_of(store, SWEEP[:12], settings=Settings(budget_s=2))) == 11


@pytest.mark.parametrize("sizes", [(1, 2, 3, 4), [3**power for power in range(10)]])
def test_few_or_distant_sizes_keep_the_full_budget(store, sizes):
    calls = calls_of(store, demands(*map(layer, sizes)), quick_sweeps=True)
    assert {call.settings.budget_s for call in calls} == {Settings().budget_s}


def test_the_total_budget_shortens_the_last_search_and_leaves_the_rest(store, monkeypatch):
    class Clock:
        now_s = 0

        def monotonic(self):
            return self.now_s

        def spend(self, tuner, problem):
            self.now_s += tuner.calls[-1].settings.budget_s

    monkeypatch.setattr("gemmtune.worker.run.time", clock := Clock())
    tuner = ScriptedTuner(before=clock.spend)
    run = execute(store, [tuner], SWEEP[:5], total_budget_s=5.5)
    assert [call.settings.budget_s for call in tuner.calls] == [2, 2, 1.5]
    assert (run.unfinished, run.failed) == (2, [])


@pytest.mark.parametrize(
    ("tuners", "effort", "left_s"), [(1, {}, 102), (2, {}, 51), (1, {"quick_sweeps": True}, 20.4)]
)
def test_the_first_estimate_of_the_time_left_comes_from_the_budgets(store, tuners, effort, left_s):
    run = Run(store, [ScriptedTuner() for _ in range(tuners)], SWEEP, Effort(Settings(), **effort))
    assert run.left_s == pytest.approx(left_s)


def test_the_total_budget_ends_an_exhaustive_search(store):
    tuner = ScriptedTuner(before=lambda tuner, _: tuner.hang())
    run = execute(store, [tuner], SWEEP[:2], settings=Settings(exhaustive=True), total_budget_s=0.05)
    assert (run.unfinished, run.failed) == (2, [])


def test_an_untunable_problem_does_not_end_the_run(store):
    def refuse_the_first(tuner, problem):
        if problem == layer(1):
            raise Untunable("no_solution", "no kernel for it")

    run = execute(store, [ScriptedTuner(before=refuse_the_first)], demands(layer(1), layer(2)))
    assert [(failed.demand.problem, failed.why) for failed in run.failed] == [(layer(1), "no kernel for it")]
    assert stored_problems(store) == {layer(2)}


def test_like_gpus_share_the_work_and_unlike_ones_each_do_all_of_it(store):
    together = Barrier(2, timeout=PATIENCE_S)
    twins = [ScriptedTuner(before=lambda *_: together.wait()) for _ in range(2)]
    other = ScriptedTuner(H100)
    problems = [layer(n) for n in (1, 2, 3, 4)]
    execute(store, [*twins, other], demands(*problems))
    assert [len(twin.calls) for twin in twins] == [2, 2]
    assert other.problems == problems
    assert stored_problems(store) == stored_problems(store, H100) == set(problems)


def test_a_gpu_that_keeps_failing_leaves_the_rest_to_its_twin(store):
    retired = Event()

    def lose_device(tuner, problem):
        if len(tuner.calls) == 2:
            retired.set()
        raise Untunable("device_lost", "it fell off the bus")

    sick, healthy = (
        ScriptedTuner(before=lose_device),
        ScriptedTuner(before=lambda *_: retired.wait(PATIENCE_S)),
    )
    run = execute(store, [sick, healthy], SWEEP[:8])
    assert (len(run.failed), len(run.solved)) == (0, 8)


def test_a_result_waits_for_a_store_that_is_away(store, monkeypatch):
    add, outages = store.results.add, [DatabaseUnavailable("restarting")]

    def flaky(result):
        if outages:
            raise outages.pop()
        return add(result)

    monkeypatch.setattr(store.results, "add", flaky)
    assert len(calls_of(store, demands(layer(1)))) == 1
    assert stored_problems(store) == {layer(1)}


def test_an_interrupt_aborts_the_search_and_keeps_what_had_finished(store):
    def interrupt_the_second(tuner, problem):
        if problem == layer(2):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
            tuner.hang()

    previous = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            execute(
                store, [ScriptedTuner(before=interrupt_the_second)], demands(layer(1), layer(2), layer(3))
            )
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert stored_problems(store) == {layer(1)}


@pytest.mark.parametrize(
    ("failures", "failed"), [(MAX_ATTEMPTS - 1, []), (9, ["no room (after 5 attempts)"])]
)
def test_a_failure_that_may_pass_is_tried_as_often_as_in_the_queue(store, failures, failed):
    def run_out_of_memory(tuner, problem):
        if len(tuner.calls) <= failures:
            raise Untunable("out_of_memory", "no room")

    run = execute(store, [tuner := ScriptedTuner(before=run_out_of_memory)], demands(layer(1)))
    assert (len(tuner.calls), [each.why for each in run.failed]) == (MAX_ATTEMPTS, failed)


def test_the_last_problem_of_a_gpu_that_is_gone_goes_to_its_idle_twin(store):
    started = Event()

    def vanish(tuner, problem):
        started.set()
        eventually(lambda: stored_problems(store))
        raise DeviceUnavailable("its driver is gone")

    healthy = ScriptedTuner(before=lambda *_: started.wait(PATIENCE_S))
    run = execute(store, [ScriptedTuner(before=vanish), healthy], demands(layer(1), layer(2)))
    assert (len(healthy.calls), run.failed, run.unfinished) == (2, [], 0)


def test_a_run_ends_when_its_last_gpu_is_gone(store):
    def vanish(tuner, problem):
        raise DeviceUnavailable("its driver is gone")

    run = execute(store, [ScriptedTuner(before=vanish) for _ in range(3)], SWEEP[:8])
    assert ([each.why for each in run.failed], run.unfinished) == (["its driver is gone"], 7)


def test_gpus_that_all_fail_do_not_rest(store, monkeypatch):
    def run_out_of_memory(tuner, problem):
        raise Untunable("out_of_memory", "no room")

    monkeypatch.setattr("gemmtune.worker.run.next_rest_s", lambda _: PATIENCE_S)
    tuners = [ScriptedTuner(before=run_out_of_memory) for _ in range(3)]
    run = execute(store, tuners, SWEEP[:4], total_budget_s=PATIENCE_S)
    assert [each.why for each in run.failed] == ["no room (after 5 attempts)"] * 4


def test_a_failure_is_reported_when_no_time_is_left_to_try_again(store, monkeypatch):
    def fail_slowly(tuner, problem):
        clock.monotonic = lambda: 60
        raise Untunable("out_of_memory", "no room")

    monkeypatch.setattr("gemmtune.worker.run.time", clock := SimpleNamespace(monotonic=lambda: 0))
    run = execute(store, [ScriptedTuner(before=fail_slowly)], SWEEP[:3], total_budget_s=10)
    assert ([each.why for each in run.failed], run.unfinished) == (["no room"], 2)
