"""What a large target costs its clients and the service, on loopback.

    python -m benchmarks.fleet [--results 100000] [--clients 200] [--database sqlite]

Exits with 1 if a bar is missed.
"""

import argparse
import http.client
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from random import Random
from statistics import median

import psutil

from gemmtune import Client
from gemmtune.client.api import Api
from gemmtune.model import Baseline, Choice, Demand, Problem, Result, Solution, Target, Worker
from gemmtune.model.checks import CHECK_VERSION
from gemmtune.model.snapshot import Snapshot

KERNELS = 2000
TOKEN_COUNTS = 50
ROUNDS = 5
MB = 1e6


class MadeUp:
    """Results that compress no better than real ones: measured figures, and many kernels with long names."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._rng = rng = Random(0)
        # As in hipBLASLt's names: 500 characters, with a quarter of the parameters differing between kernels.
        parameters = ["".join(rng.choices("ABCDEFGHIKLMNPRSTUVW", k=4)) for _ in range(84)]
        values = [(0, 0, 1, 1, 2, 4, 16, 128) if rng.random() < 0.25 else (0,) for _ in parameters]
        self._names = [
            "_".join(f"{name}{rng.choice(own)}" for name, own in zip(parameters, values, strict=True))
            for _ in range(KERNELS)
        ]

    @staticmethod
    def problem(number: int) -> Problem:
        layer, size = divmod(number, TOKEN_COUNTS)
        return Problem.linear(8 * (size + 1), 4096, 1024 + 8 * layer, "bf16")

    def result(self, number: int) -> Result:
        rng = self._rng
        first, second = (
            Solution(index=index, name=self._names[index]) for index in rng.sample(range(KERNELS), 2)
        )

        def figures() -> dict[str, float]:
            times = {"time_us": rng.uniform(10, 40), "default_time_us": rng.uniform(40, 60)}
            return times | {name: rng.random() / 100 for name in ("spread", "error", "tolerance")}

        return Result(
            problem=self.problem(number),
            target=self._target,
            solution=first,
            is_default=False,
            verified=True,
            check_version=CHECK_VERSION,
            tuning_s=rng.uniform(1, 2),
            pytorch=Baseline(version="2.11.0", time_us=rng.uniform(40, 60), is_beaten=True),
            alternatives=(Choice(workspace_limit_bytes=0, solution=second, is_default=False, **figures()),),
            **figures(),
        )


def measure_client(url: str, results: int) -> None:
    """Runs in a process of its own, which has done nothing else, and prints its figures."""
    process = psutil.Process()
    before_bytes, began_s = process.memory_info().rss, time.process_time()
    client = Client(url, device="cpu", timeout_s=600, refresh_s=86_400)
    start_s, resident_bytes = time.process_time() - began_s, process.memory_info().rss
    with client, Api(url) as api:
        assert client.stats().results >= results, client.stats()
        index, made_up = client.dispatcher.refresher.index, MadeUp(client.target)
        problems = [made_up.problem(number) for number in range(0, results, results // 200)]
        lookup_s = _cpu_s(lambda: all(map(index.find, problems))) / len(problems)
        refreshes_s = []
        for number in range(20):
            changed = api.results.add(
                made_up.result(number).model_copy(update={"created_by": str(os.getpid())})
            )
            refreshes_s.append(_cpu_s(client.refresh))
            assert client.dispatcher.refresher.index.find(changed.problem).time_us == changed.time_us
    figures = {
        "start_s": start_s,
        "resident_bytes": resident_bytes,
        "added_bytes": resident_bytes - before_bytes,
    }
    print(json.dumps(figures | {"lookup_s": lookup_s, "refresh_s": median(refreshes_s)}))


def _cpu_s(call: Callable[[], bool]) -> float:
    began_s = time.process_time()
    assert call()
    return time.process_time() - began_s


def _wall_s(call: Callable[[], object]) -> float:
    began_s = time.perf_counter()
    call()
    return time.perf_counter() - began_s


def todays_client(api: Api, target: Target, held: Snapshot) -> Callable[[], None]:
    def refresh() -> None:
        nonlocal held
        earlier, held = held, api.results.snapshot(target.id, held)
        assert held.size > earlier.size

    return refresh


def released_client(port: int, target: Target) -> Callable[[], None]:
    """It downloads the whole snapshot, as release 0.1 does. Parsing it would be another machine's work."""

    def refresh() -> None:
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
            connection.request(
                "GET", f"/v1/targets/{target.id}/snapshot", headers={"Accept-Encoding": "gzip"}
            )
            answer = connection.getresponse()
            assert answer.status == 200
            while answer.read(1 << 20):
                pass

    return refresh


@contextmanager
def repeating(call: Callable[[], object], rest_s: float) -> Iterator[list[float]]:
    """Repeat the call during the block. The list gets the time of each."""
    times_s: list[float] = []
    stop = threading.Event()

    def repeat() -> None:
        while not stop.wait(rest_s):
            times_s.append(_wall_s(call))

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(repeat)
        try:
            yield times_s
        finally:
            stop.set()
        running.result()


def slowest_of_all_at_once(refreshers: list[Callable[[], None]]) -> float:
    slowest_s = 0.0
    with ThreadPoolExecutor(len(refreshers)) as pool:
        for _ in range(ROUNDS):
            time.sleep(1.5)  # for another result to arrive
            slowest_s = max(slowest_s, _wall_s(lambda: list(pool.map(lambda call: call(), refreshers))))
    return slowest_s


def _peak_bytes(pid: int) -> int:
    fields = dict(line.split(":") for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(fields["VmHWM"].split()[0]) * 1024


def run(location: str, folder: Path, results: int, clients: int) -> bool:
    from gemmtune.cache import Database
    from tests.support.server import running_server

    missed = []

    def show(what: str, value: float, unit: str, bar: float | None = None) -> None:
        missed.append(bar is not None and value > bar)
        verdict = "" if bar is None else f"  (bar {bar:g}{', MISSED' if missed[-1] else ''})"
        print(f"{what:<62}{value:>9.3g} {unit}{verdict}", flush=True)

    os.environ["XDG_CACHE_HOME"] = str(folder / "cache")
    with Client(folder / "empty.db", device="cpu") as client:
        target = client.target
    made_up = MadeUp(target)
    with Database(location) as database:
        database.backup.restore(map(made_up.result, range(results)))
    with running_server(folder, db=location) as server, Api(server.url) as api, ExitStack() as stack:
        show(
            "The service's first reading of the target", _wall_s(lambda: api.results.snapshot(target.id)), "s"
        )
        download = released_client(server.port, target)
        show("  and for clients of release 0.1", _wall_s(download), "s")
        command = [
            sys.executable,
            "-m",
            "benchmarks.fleet",
            "--results",
            str(results),
            "--client-of",
            server.url,
        ]
        cold, warm = (
            json.loads(subprocess.run(command, capture_output=True, check=True).stdout) for _ in "12"
        )
        copy_bytes = sum(path.stat().st_size for path in (folder / "cache").rglob("*.part"))
        show("Starting a client with no local copy", cold["start_s"], "CPU s")
        show("Starting a client from its local copy", warm["start_s"], "CPU s", 0.5)
        show("  the memory that it adds", warm["added_bytes"] / MB, "MB", 100)
        show("  the whole process, with Python itself", warm["resident_bytes"] / MB, "MB")
        show("  the copy on disk", copy_bytes / MB, "MB")
        show("The first lookup of a problem", warm["lookup_s"] * 1e3, "CPU ms")
        show("A refresh after one result changed", warm["refresh_s"] * 1e3, "CPU ms", 20)

        api.jobs.submit(target.id, [Demand(problem=Problem(m=1, n=1, k=1, dtype="f32"))])
        lease = api.queue.claim(Worker(id="benchmark", target=target)).lease
        numbers, held = iter(range(results, 2 * results)), api.results.snapshot(target.id)
        apis = [stack.enter_context(Api(server.url)) for _ in range(clients)]
        fleets = {
            "today's clients": ([todays_client(each, target, held) for each in apis], 2),
            "clients of release 0.1": ([download] * clients, None),
        }
        for name, (refreshers, bar_s) in fleets.items():
            with (
                repeating(lambda: api.results.add(made_up.result(next(numbers))), 1.0),
                repeating(lambda: api.queue.renew(lease), 0.1) as renewals_s,
            ):
                slowest_s = slowest_of_all_at_once(refreshers)
            show(f"{clients} of {name} refresh at once, slowest round", slowest_s, "s", bar_s)
            show("  the slowest lease renewal meanwhile", max(renewals_s), "s", 1)
        show("The service's peak memory", _peak_bytes(server.process.pid) / MB, "MB", 500)
    return not any(missed)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--results", type=int, default=100_000)
    parser.add_argument("--clients", type=int, default=200)
    parser.add_argument("--database", choices=("sqlite", "postgres"), default="sqlite")
    parser.add_argument("--client-of", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.client_of:
        measure_client(arguments.client_of, arguments.results)
        return 0
    # Imported here, so that the measured client's process loads no more than an application would.
    from tests.support.database import Cluster

    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        is_sqlite = arguments.database == "sqlite"
        location = f"{folder}/fleet.db" if is_sqlite else stack.enter_context(Cluster()).url
        return 0 if run(location, Path(folder), arguments.results, arguments.clients) else 1


if __name__ == "__main__":
    sys.exit(main())
