"""The service's speed on loopback, beside a bare FastAPI route that validates the same body.

    python -m benchmarks.service [--rows 1000000] [--database sqlite]

Needs wrk, and about 4 GB of temporary disk for a million rows. Exits with 1 if a bar is missed.
"""

import argparse
import asyncio
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

import httpx
import psycopg
from fastapi import FastAPI
from sqlalchemy import Text, bindparam, cast, func, select, text

from gemmtune.cache import Database
from gemmtune.cache.location import make_engine, parse_location
from gemmtune.cache.schema import problems, results
from gemmtune.model import Problem, Solution
from gemmtune.model.checks import CHECK_VERSION
from gemmtune.model.wire import MAX_BATCH, SolveRequest
from tests.factories import MI300X, make_result
from tests.support.database import Cluster
from tests.support.server import running_server

# Row i holds the problem with m = FIRST_M + i // SIZES and n = 1 + i % SIZES; service.lua knows the same.
FIRST_M = 70_001
SIZES = 1000
WAITING = 400
CONNECTIONS = 32
SCRIPT = Path(__file__).with_suffix(".lua")

bare = FastAPI()


@bare.post("/v1/solve")
async def bare_solve(body: SolveRequest) -> dict[str, str]:
    return {"status": "hit"}


def fill(location: str, rows: int) -> None:
    """Store a thousand results as a worker would, and have the database copy them under other sizes."""
    with Database(location) as database:
        database.backup.restore(
            make_result(
                Problem(m=FIRST_M, n=n + 1, k=4096, dtype="bf16"),
                solution=Solution(index=n, name="Cijk_made_up_" + "x" * 400),  # as long as real names
                default_time_us=40.0 + n % 37,
                check_version=CHECK_VERSION,
            )
            for n in range(SIZES)
        )
    copy, offset = bindparam("copy", 0), bindparam("copy", 0) * SIZES

    def resized(column):
        return func.replace(column, str(FIRST_M), cast(FIRST_M + copy, Text))

    new_problem = {name: resized(problems.c[name]) for name in ("key", "family", "body")}
    new_problem |= {"id": problems.c.id + offset, "result_seq": problems.c.result_seq + offset}
    new_problem["m"] = problems.c.m + copy
    new_result = {"seq": results.c.seq + offset, "problem_id": results.c.problem_id + offset}
    new_result |= {"id": results.c.id + cast(copy, Text), "brief": resized(results.c.brief)}
    indexes = [index for index in problems.indexes | results.indexes if not index.unique]
    engine = make_engine(parse_location(location))
    with engine.connect() as connection:
        for index in indexes:
            index.drop(connection)
        for table, changes in ((problems, new_problem), (results, new_result)):
            originals = select(*(changes.get(column.name, column) for column in table.c))
            copying = table.insert().from_select(table.c, originals.where(table.c[0] <= SIZES))
            connection.execute(text("BEGIN"))
            # Sent all at once, these would fill the socket for longer than the connection's timeout.
            for number in range(1, rows // SIZES):
                connection.execute(copying, {"copy": number})
            connection.execute(text("COMMIT"))
        for index in indexes:
            index.create(connection)
        if engine.name == "postgresql":  # autovacuum would soon do this
            connection.execute(text("ANALYZE"))
            connection.execute(text("SELECT setval('problems_id_seq', :rows)"), {"rows": rows})
    engine.dispose()


class Load:
    """Runs wrk against one server. No two runs begin at the same row."""

    def __init__(self, url: str, rows: int, seconds: int) -> None:
        self.url = url
        self._rows = rows
        self._seconds = seconds
        self._asked = 0

    def per_second(self, mode: str, path: str = "/v1/solve", batch: int = 1) -> float:
        """Problems or pages a second. Raises unless every answer was a 200."""
        connections = CONNECTIONS if batch == 1 and mode != "page" else 2
        options = ["-t1", f"-c{connections}", f"-d{self._seconds}s", "--timeout", "30s", "-s", str(SCRIPT)]
        arguments = map(str, (mode, batch, self._asked, self._rows, FIRST_M, SIZES, MI300X.id))
        command = ["wrk", *options, self.url + path, "--", *arguments]
        report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        if "Non-2xx" in report or "Socket errors" in report:
            raise RuntimeError(f"some requests failed:\n{report}")
        if mode == "first" and batch == 1:  # only these are remembered
            self._asked += int(re.search(r"(\d+) requests in", report)[1]) + 2 * connections
            if self._asked > self._rows:
                raise RuntimeError("lookups began to repeat; use more --rows or fewer --seconds")
        time.sleep(1.2)  # for the last counts to be saved, which would slow the next run
        return float(re.search(r"Requests/sec:\s+([\d.]+)", report)[1]) * batch


async def _while_waiting(url: str, measure: Callable[[], float]) -> float:
    async def wait(http: httpx.AsyncClient, n: int) -> None:
        await http.post(
            "/v1/solve", json={"problem": {"m": 1, "n": n, "k": 1, "dtype": "bf16"}, "wait_s": 300}
        )

    limits = httpx.Limits(max_connections=None)
    async with httpx.AsyncClient(base_url=url, limits=limits, timeout=300, trust_env=False) as http:
        waits = [asyncio.create_task(wait(http, n + 1)) for n in range(WAITING)]
        async with asyncio.timeout(120):
            while f"gemmtune_waiting_requests {WAITING}.0" not in (await http.get("/metrics")).text:
                await asyncio.sleep(0.5)
        try:
            return await asyncio.to_thread(measure)
        finally:
            for each in waits:
                each.cancel()
            await asyncio.wait(waits)


@contextmanager
def bare_server() -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "uvicorn", "benchmarks.service:bare", "--port", str(port)]
    with subprocess.Popen([*command, "--no-access-log", "--log-level", "warning"]) as process:
        try:
            with httpx.Client(transport=httpx.HTTPTransport(retries=8), trust_env=False) as http:
                http.get(f"http://127.0.0.1:{port}/docs")
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


@contextmanager
def services(kind: str, sizes: list[int]) -> Iterator[list[str]]:
    """The URL of a service over a database of each size."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        cluster = (
            stack.enter_context(Cluster("-c shared_buffers=1GB -c fsync=off")) if kind != "sqlite" else None
        )
        urls = []
        for rows in sizes:
            location = str(folder / f"rows{rows}.db")
            if cluster:
                with psycopg.connect(cluster.url, autocommit=True) as admin:
                    admin.execute(f"CREATE DATABASE rows{rows}")
                location = f"{cluster.url.rpartition('/')[0]}/rows{rows}"
            print(f"storing {rows:,} results in {kind}", file=sys.stderr)
            fill(location, rows)
            urls.append(stack.enter_context(running_server(folder / str(rows), db=location)).url)
        yield urls


def measure(baseline: Load, large: Load, small: Load, rounds: int) -> dict[str, float]:
    """Median rates. The cases take turns, so that a drift in the machine's speed touches them alike."""
    pages = {"page": "/v1/solutions", "sorted page": "/v1/solutions?sort=-speedup&dtype=bf16&min_speedup=1.2"}
    cases = {
        "bare route": lambda: baseline.per_second("repeated"),
        "repeated lookup": lambda: large.per_second("repeated"),
        "first lookup": lambda: large.per_second("first"),
        "first lookup, small": lambda: small.per_second("first"),
        "batch": lambda: large.per_second("first", "/v1/solve/batch", MAX_BATCH),
    }
    for name, path in pages.items():
        cases[name] = lambda path=path: large.per_second("page", path)
        cases[f"{name}, small"] = lambda path=path: small.per_second("page", path)
    samples = [{name: run() for name, run in cases.items()} for _ in range(rounds)]
    rates = {name: median(sample[name] for sample in samples) for name in cases}
    rates["first lookup, waiting"] = asyncio.run(_while_waiting(large.url, cases["first lookup"]))
    return rates


def report(kind: str, rates: dict[str, float]) -> bool:
    """Print each ratio beside its bar, and return whether all were met."""
    comparisons = [
        ("repeated lookup", "bare route", 0.8),
        ("first lookup", "bare route", 0.2 if kind == "sqlite" else None),
        ("batch", "first lookup", 5.0),
        *((name, f"{name}, small", 1 / 1.5) for name in ("first lookup", "page", "sorted page")),
        ("first lookup, waiting", "first lookup", None),
    ]
    met = True
    for case, reference, bar in comparisons:
        ratio = rates[case] / rates[reference]
        met &= bar is None or ratio >= bar
        verdict = "" if bar is None else f"bar {bar:.2f}: {'met' if ratio >= bar else 'MISSED'}"
        print(
            f"{kind:9}{case:22}{rates[case]:>8,.0f}/s = {ratio:5.2f} x "
            f"{reference:20}{rates[reference]:>7,.0f}/s  {verdict}",
            flush=True,
        )
    return met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=1_000_000, help="the small database has a tenth")
    parser.add_argument("--database", choices=["sqlite", "postgres"], help="default: both")
    parser.add_argument("--seconds", type=int, default=3, help="of each run of wrk")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    sizes = [options.rows, options.rows // 10]
    met = True
    with bare_server() as bare_url:
        for kind in [options.database] if options.database else ["sqlite", "postgres"]:
            with services(kind, sizes) as urls:
                loads = [Load(url, rows, options.seconds) for url, rows in zip(urls, sizes, strict=True)]
                baseline = Load(bare_url, options.rows, options.seconds)
                met &= report(kind, measure(baseline, *loads, options.rounds))
    sys.exit(not met)


if __name__ == "__main__":
    main()
