from concurrent.futures import ThreadPoolExecutor

import pytest

from gemmtune.model import Choice, Problem, Solution, Timing
from gemmtune.model.wire import Answer
from tests.factories import H100, LAYER, MI300X, make_result
from tests.service.helpers import metric, own_target, refusal, solve, worker_on
from tests.support.waiting import PATIENCE_S, eventually

EMPTY = Problem(m=0, n=8, k=8, dtype="f32")


def test_a_hit_is_the_stored_result_without_its_bulk(http, target):
    result = make_result(target=target, screened_us=(40.0, 50.0))
    http.database.results.add(result)

    response = solve(http, target=target.id)

    assert response.status_code == 200
    assert Answer.model_validate_json(response.content) == Answer(status="hit", result=result.brief())


def test_two_spellings_of_a_problem_meet(http, target):
    http.database.results.add(make_result(target=target))
    short = {"m": 6144, "n": 128, "k": 4096, "dtype": "torch.bfloat16", "trans_a": "t"}

    assert http.post("/v1/solve", json={"problem": short, "target": target.id}).json()["status"] == "hit"


def test_equal_misses_share_a_job_and_say_that_no_worker_lives(http, target):
    first, second = solve(http, target=target), solve(http, target=target.id)

    assert (first.status_code, second.status_code) == (202, 202)
    assert first.json()["job"]["id"] == second.json()["job"]["id"]
    assert "no live worker" in first.json()["detail"]


def test_a_miss_with_a_live_worker_does_not_say_so(http, target):
    http.database.workers.register(worker_on(target))

    answer = solve(http, target=target.id).json()

    assert answer["job"]["live_workers"] == 1
    assert "no live worker" not in answer["detail"]


def test_without_tune_a_miss_queues_and_registers_nothing(http, target):
    tuned_nowhere = LAYER.with_n(1_000_003)  # other tests' targets share this service
    problem = refusal(solve(http, tuned_nowhere, target=target, tune=False), 404)

    assert problem["reason"] == "untuned"
    assert target not in http.database.targets.all()


def test_a_miss_says_when_only_another_library_has_a_result(http, target):
    http.database.results.add(make_result(LAYER.with_n(12), own_target()))
    http.database.targets.add(target)

    problem = refusal(solve(http, LAYER.with_n(12), target=target, tune=False), 404)

    assert problem["reason"] == "other_targets"
    assert "retune" in problem["detail"]


def test_an_empty_problem_is_a_no_op(http, target):
    response = solve(http, EMPTY, target=target)

    assert (response.status_code, response.json()["status"]) == (200, "empty")
    assert not http.database.jobs.page(target_id=target.id).items


def test_a_request_gets_the_fastest_solution_that_fits_its_workspace(http, target):
    small = Solution(index=2, workspace_bytes=1000)
    choice = Choice(
        workspace_limit_bytes=1000, solution=small, is_default=False, time_us=45, default_time_us=50
    )
    large = Solution(index=1, workspace_bytes=5000)
    http.database.results.add(make_result(target=target, solution=large, alternatives=(choice,)))

    def index_within(size):
        return solve(http, target=target.id, workspace_bytes=size).json()["result"]["solution"]["index"]

    assert [index_within(size) for size in (None, 5000, 4999, None)] == [1, 1, 2, 1]
    assert refusal(solve(http, target=target.id, workspace_bytes=0), 404)["reason"] == "workspace"


def test_an_unchecked_result_is_served_only_when_allowed(own_service):
    strict, lenient = own_service(), own_service(allow_unverified=True)
    strict.database.results.add(make_result(verified=False))

    assert refusal(solve(strict, tune=False), 404)["reason"] == "unverified"
    assert strict.get(f"/v1/targets/{MI300X.id}/snapshot").json() == {"results": []}
    assert solve(lenient).json()["result"]["verified"] is False


def test_the_target_may_be_left_out_with_only_one_or_a_default(own_service):
    http = own_service()
    assert refusal(solve(http), 404)["field"] == "target"

    http.post("/v1/solutions", json=make_result().model_dump(mode="json"))
    assert solve(http).status_code == 200

    assert solve(http, target=H100).status_code == 202  # a stray machine, which has no worker
    assert solve(http).status_code == 200

    http.post("/v1/workers", json=worker_on(H100).model_dump())
    problem = refusal(solve(http), 422)
    assert problem["field"] == "target"
    assert H100.id in problem["detail"]

    http.service.default_target = MI300X.id
    assert solve(http).status_code == 200


def test_a_batch_answers_in_order(http, target):
    http.database.results.add(make_result(target=target))
    problems = [each.model_dump() for each in (LAYER.with_n(3), LAYER, EMPTY, LAYER.with_n(3))]

    def statuses(**fields):
        body = {"problems": problems, "target": target.id, **fields}
        return [answer["status"] for answer in http.post("/v1/solve/batch", json=body).json()["answers"]]

    assert statuses(tune=False) == ["miss", "hit", "empty", "miss"]
    assert statuses() == ["queued", "hit", "empty", "queued"]
    assert len(http.database.jobs.page(target_id=target.id).items) == 1


def test_the_most_missed_problem_is_tuned_first(http, target):
    problems = [LAYER.with_n(n) for n in (1, 2, 3)]
    body = {"problems": [each.model_dump() for each in problems], "calls": [1, 900, 5]}
    http.post("/v1/solve/batch", json={**body, "target": target.model_dump()})

    eventually(lambda: any(each.target == target.id for each in http.database.demand.most_wanted(1000)))

    assert http.database.queue.claim(worker_on(target)).problem == problems[1]


def test_repeated_hits_are_all_counted(http, target):
    stored = http.database.results.add(make_result(target=target))
    before = metric(http, "gemmtune_hits_total")

    for _ in range(5):
        solve(http, target=target.id)

    assert metric(http, "gemmtune_hits_total") == before + 5
    eventually(lambda: http.database.results.get(stored.id).calls == 5)


@pytest.fixture
def waiting(http, target):
    """A request that is waiting for its job."""
    with ThreadPoolExecutor(1) as pool:
        response = pool.submit(solve, http, target=target, wait_s=PATIENCE_S)
        eventually(lambda: http.service.waiters.count)
        yield response


def test_a_waiting_request_gets_the_result(http, target, waiting):
    assignment = http.database.queue.claim(worker_on(target))
    http.database.queue.finish(assignment.lease, make_result(target=target))

    assert waiting.result().json()["status"] == "hit"


def test_a_waiting_request_learns_of_a_cancellation(http, target, waiting):
    (job,) = http.database.jobs.page(target_id=target.id).items
    http.delete(f"/v1/jobs/{job.id}")

    assert "cancelled" in refusal(waiting.result(), 404)["detail"]


def test_an_untunable_problem_is_explained_and_not_queued_again(http, target, waiting):
    assignment = http.database.queue.claim(worker_on(target))
    http.database.queue.fail(assignment.lease, "the library has no kernel", permanent=True)

    for response in (waiting.result(), solve(http, target=target)):
        assert refusal(response, 404)["reason"] == "untunable"
        assert "no kernel" in response.json()["detail"]
    assert len(http.database.jobs.page(target_id=target.id).items) == 1


def test_a_wait_that_runs_out_gives_the_job(http, target):
    response = solve(http, target=target, wait_s=0.01)

    assert (response.status_code, response.json()["job"]["state"]) == (202, "queued")


def test_a_neighbours_solution_is_lent_only_on_request_and_marked(http, target):
    winner = Solution(index=7, name="wins_on_both_sides")
    for n in (96, 128):
        finalists = (Timing(solution=winner, time_us=40),)
        http.database.results.add(make_result(LAYER.with_n(n), target, solution=winner, runners_up=finalists))

    assert solve(http, LAYER.with_n(100), target=target, tune=False).status_code == 404
    answer = solve(http, LAYER.with_n(100), target=target, neighbour=True).json()
    assert (answer["status"], answer["result"]["problem"]["n"]) == ("neighbour", 100)
    assert answer["result"]["borrowed_from_n"] in (96, 128)
    assert answer["job"]["state"] == "queued"
    assert solve(http, LAYER.with_n(200), target=target, tune=False, neighbour=True).status_code == 404
