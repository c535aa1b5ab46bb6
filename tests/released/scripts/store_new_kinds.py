"""store_new_kinds.py URL FOLDER WIDTH, in the next release: store plain and new results, and queue both.

The layers have WIDTH outputs, and differ in their tokens. Each result's time says which one it is.
"""

import json
import sys
from pathlib import Path

from gemmtune import Client, Problem, Result, Solution
from gemmtune.client.api import Api
from gemmtune.model import Choice, Demand, Guess, Rejection, Settings, Timing

url, folder, width = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])
with Client(folder / "none.jsonl", device="cpu") as client:
    target = client.target
generated = Solution(provider="future", name="split_k", template="sha256:0")


def layer(tokens, **more):
    return Problem.linear(tokens, 12, width, "f32", **more)


def result(problem, time_us, **more):
    found = {"solution": Solution(name=sys.argv[4]), "is_default": False, "verified": True}
    return Result(problem=problem, target=target, time_us=time_us, default_time_us=99, **found, **more)


with Api(url) as api:
    best = Choice(
        workspace_limit_bytes=0, solution=generated, is_default=False, time_us=1, default_time_us=99
    )
    evidence = {
        "runners_up": [
            Timing(solution=generated, time_us=1),
            Timing(solution=Solution(name="x"), time_us=70),
        ],
        "rejections": [Rejection(solution=Solution(name="y"), reason="overheated")],
    }
    stored = [
        api.results.add(each)
        for each in (
            result(layer(1), 10),
            result(layer(1, sparsity=2), 11),  # later than the plain one, which it would replace
            result(layer(1, epilogue="silu"), 12),
            result(layer(2), 20, best=best, **evidence),
            result(layer(3, sparsity=2), 31),
            result(layer(4, epilogue="silu"), 42),
        )
    ]
    api.results.quarantine(stored[-1].id, "a new kind among the withdrawn")
    api.guesses.add([Guess(problem=layer(5), backend="cpu", solution=generated)])
    quick = Settings(budget_s=0.1)
    new_kinds = [Demand(problem=layer(5, sparsity=2)), Demand(problem=layer(5, epilogue="silu"))]
    jobs = {
        "new kinds": api.jobs.submit(target.id, new_kinds, quick, priority=9),
        "new setting": api.jobs.submit(
            target.id, [Demand(problem=layer(6))], Settings(sustained=True), priority=9
        ),
        "plain": api.jobs.submit(target.id, [Demand(problem=layer(5))], quick),
    }
with Client(url, device="cpu", timeout_s=120, borrow=True, pin=folder / "pin.jsonl") as client:
    client.save(folder / "snapshot.jsonl")
print(
    json.dumps(
        {"results": [each.id for each in stored], "jobs": {name: job.id for name, job in jobs.items()}}
    )
)
