from gemmtune.model import Guess, Settings, Solution, Worker
from gemmtune.model.schedule import Effort
from gemmtune.worker.jobs import submit_job, wait_for_job
from tests.factories import MI300X, make_result
from tests.worker.scripted import demands, layer

WORKER = Worker(id="worker", target=MI300X)
USUAL = Effort(Settings())


def test_only_the_guesses_that_can_help_a_job_are_stored(database):
    database.targets.add(MI300X)
    useful, *others = (
        Guess(problem=layer(tokens), backend=backend, solution=Solution(index=5))
        for tokens, backend in [(1, "hipblaslt"), (1, "cublaslt"), (2, "hipblaslt")]
    )
    submit_job(database, MI300X, demands(layer(1)), USUAL, guesses=[useful, *others])
    assert list(database.guesses.all()) == [useful]


def test_waiting_shows_each_state_and_reports_the_failures(database, monkeypatch):
    monkeypatch.setattr("gemmtune.worker.jobs._POLL_S", 0)
    database.targets.add(MI300X)
    job = submit_job(database, MI300X, demands(layer(1), layer(2)), USUAL)
    seen = []

    def do_one_problem(now):
        seen.append(now.done + now.failed)
        task = database.queue.claim(WORKER)
        if task.problem.n == 1:
            database.queue.finish(task.lease, make_result(task.problem))
        else:
            database.queue.fail(task.lease, "no kernel", permanent=True)

    report = wait_for_job(database.jobs, job, do_one_problem)
    assert (seen, report.job.state) == ([0, 1], "failed")
    assert [(item.problem.n, item.error) for item in report.failures] == [(2, "no kernel")]
