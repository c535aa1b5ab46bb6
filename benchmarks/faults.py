"""A fleet under faults: does every problem end with exactly one current result?

    python -m benchmarks.faults [--problems 1000] [--workers 8]

Two replicas, their workers and PostgreSQL run as real processes on loopback, tuning small problems on
the CPU. A replica is killed, the database crashes, and half of the workers are killed, each at a
moment when every worker holds a problem.
"""

import argparse
import json
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import psutil

from gemmtune.cache import Database
from gemmtune.client.api import Api
from gemmtune.model import Demand, Problem, Settings
from gemmtune.model.jobs import LEASE_S
from gemmtune.worker.outages import OUTAGE_S, retry_during_outage
from tests.support.database import Cluster
from tests.support.server import running_server
from tests.support.waiting import eventually, is_tuner, started

REPLICAS = 2
SETTINGS = Settings(budget_s=0.02)
TAKEOVER_LIMIT_S = 60
POLL_S = 0.25


@dataclass(frozen=True)
class Report:
    problems: int
    with_one_current_result: int
    results_stored: int
    jobs_not_done: int
    takeovers_s: list[float]
    survivors_exit_statuses: list[int]
    events: Counter[str]
    duration_s: float

    @property
    def passed(self):
        complete = self.with_one_current_result == self.results_stored == self.problems
        return complete and not self.jobs_not_done and not any(self.survivors_exit_statuses)


class Worker:
    def __init__(self, stack, url, log_path):
        self._log_path = log_path
        log = stack.enter_context(log_path.open("w"))
        self.process = stack.enter_context(started("worker", "--server", url, "--device", "cpu", stderr=log))

    def events(self):
        *whole_lines, _ = self._log_path.read_text().split("\n")
        return [json.loads(line) for line in whole_lines]

    def tuners(self):
        return filter(is_tuner, self.process.children())


class Fleet:
    def __init__(self, stack, folder, postgres, workers, lease_s):
        self._stack, self._folder, self._postgres, self._lease_s = stack, folder, postgres, lease_s
        self.replicas = [self._start_replica(number) for number in range(REPLICAS)]
        self.workers = [
            Worker(stack, self.replicas[number % REPLICAS].url, folder / f"worker-{number}.log")
            for number in range(workers)
        ]
        self.database = stack.enter_context(Database(postgres.url))
        self.api = stack.enter_context(Api(self.replicas[0].url))
        self.jobs = []
        self.killed = []
        self.orphaned_at = {}
        self._wait_until(lambda: len(self.database.workers.all()) == workers)
        [self.target] = self.database.targets.all()

    def submit(self, problems):
        demands = [Demand(problem=problem) for problem in problems]
        self.jobs.append(patiently(lambda: self.api.jobs.submit(self.target.id, demands, SETTINGS)))

    @contextmanager
    def all_busy(self, problems):
        """Submit problems, and keep every worker in the middle of one until the block ends."""
        tuners = [tuner for worker in self.workers for tuner in worker.tuners()]
        for tuner in tuners:
            tuner.suspend()
        try:
            self.submit(problems)
            self._wait_until(lambda: all(worker.working_on for worker in self.database.workers.all()))
            yield
        finally:
            # Also those of killed workers, which cannot notice that and end while they are suspended.
            for tuner in tuners:
                with suppress(psutil.NoSuchProcess):
                    tuner.resume()

    @property
    def survivors(self):
        return [worker for worker in self.workers if worker not in self.killed]

    def lose_a_replica(self, problems):
        with self.all_busy(problems):
            self.replicas[0].process.kill()
            self.replicas[0].process.wait()
        self._await_complaint(self.workers[::REPLICAS], earlier=0)
        self.replicas[0] = self._start_replica(0, self.replicas[0].port)

    def lose_the_database(self, problems):
        with self.all_busy(problems):
            earlier = count_complaints(self.workers)
            self._postgres.stop()
        self._await_complaint(self.workers, earlier)
        self._postgres.start()

    def lose_half_of_the_workers(self, problems):
        with self.all_busy(problems):
            self.killed = self.workers[: len(self.workers) // 2]
            held = {worker.id: worker.working_on for worker in self.database.workers.all()}
            for worker in self.killed:
                worker.process.kill()
                worker.process.wait()
                self.orphaned_at[held[worker.events()[0]["worker"]]] = time.time()

    def await_all_done(self):
        def ended():
            jobs = self.database.jobs.get_many([job.id for job in self.jobs])
            return sum(job.done + job.failed for job in jobs)

        while (before := patiently(ended)) < sum(job.total for job in self.jobs):
            self._wait_until(lambda: ended() > before)

    def takeovers_s(self):
        """From each kill until a survivor began the dead worker's problem."""
        began_at = {
            event["problem"]: datetime.fromisoformat(event["timestamp"]).timestamp()
            for worker in self.survivors
            for event in worker.events()
            if event["message"] == "tuning"
        }
        return sorted(
            began_at[problem] - at for problem, at in self.orphaned_at.items() if problem in began_at
        )

    def _start_replica(self, number, port=0):
        options = {"db": self._postgres.url, "port": port, "env": {"GEMMTUNE_LEASE_S": str(self._lease_s)}}
        return self._stack.enter_context(running_server(self._folder / f"replica-{number}", **options))

    def _await_complaint(self, workers, earlier):
        """An outage that no worker noticed would prove nothing."""
        self._wait_until(lambda: count_complaints(workers) > earlier)

    def _wait_until(self, condition):
        eventually(lambda: patiently(condition), POLL_S)


def count_complaints(workers):
    return sum("tries" in event for worker in workers for event in worker.events())


def patiently(call):
    return retry_during_outage(call, give_up=lambda waited_s: waited_s > OUTAGE_S)


def drill(postgres, folder, *, problems, workers, lease_s=LEASE_S):
    workload = [
        Problem(m=16 + number % 40, n=1 + number // 40, k=32, dtype="f32") for number in range(problems)
    ]
    with ExitStack() as stack:
        fleet = Fleet(stack, folder, postgres, workers, lease_s)
        began = time.monotonic()
        steps = (fleet.submit, fleet.lose_a_replica, fleet.lose_the_database, fleet.lose_half_of_the_workers)
        for number, step in enumerate(steps):
            step(workload[number :: len(steps)])
            # Otherwise a worker that is only handing in an earlier result would count as busy next.
            fleet.await_all_done()
        duration_s = time.monotonic() - began

        for worker in fleet.survivors:
            worker.process.terminate()
        statuses = [worker.process.wait() for worker in fleet.survivors]
        stored = list(fleet.database.backup.dump())
        current = Counter(result.problem.key for result in stored if result.current)
        return Report(
            problems=problems,
            with_one_current_result=sum(current[problem.key] == 1 for problem in workload),
            results_stored=len(stored),
            jobs_not_done=sum(fleet.database.jobs.get(job.id).state != "done" for job in fleet.jobs),
            takeovers_s=fleet.takeovers_s(),
            survivors_exit_statuses=statuses,
            events=Counter(event["message"] for worker in fleet.workers for event in worker.events()),
            duration_s=duration_s,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--problems", type=int, default=1000)
    parser.add_argument("--workers", type=int, default=8)
    arguments = parser.parse_args()
    if arguments.workers < 2 or arguments.problems < 4 * arguments.workers:
        parser.error("the drill needs two workers or more, and four problems for each")
    with Cluster() as postgres, tempfile.TemporaryDirectory() as folder:
        report = drill(postgres, Path(folder), problems=arguments.problems, workers=arguments.workers)
    figures = {
        "problems": report.problems,
        "with exactly one current result": report.with_one_current_result,
        "results stored": report.results_stored,
        "jobs not done": report.jobs_not_done,
        "searches begun": report.events["tuning"],
        "dropped after a lost lease": report.events["dropped"],
        "takeovers after a kill, s": ", ".join(f"{seconds:.0f}" for seconds in report.takeovers_s),
        "survivors' exit statuses": report.survivors_exit_statuses,
        "duration, s": f"{report.duration_s:.0f}",
    }
    for name, figure in figures.items():
        print(f"{name:34}{figure}")
    sys.exit(0 if report.passed and max(report.takeovers_s) < TAKEOVER_LIMIT_S else 1)


if __name__ == "__main__":
    main()
