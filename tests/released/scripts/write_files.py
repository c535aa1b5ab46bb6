"""write_files.py FOLDER: how the files in ../files were made. It uses the insides of 0.1.0, and only that."""

import sys
from contextlib import redirect_stdout, suppress
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from gemmtune.cache import Database
from gemmtune.cli import main
from gemmtune.client.snapshot import Snapshot, withdrawn_keys
from gemmtune.model import Demand, Problem, Result, Target
from gemmtune.model.fleet import Guess

MI300X = Target(
    backend="hipblaslt",
    version="100200",
    revision="abc123",
    build_digest="0" * 16,
    arch="gfx942:sramecc+:xnack-",
    device_name="AMD Instinct MI300X",
    compute_units=304,
)
H100 = Target(
    backend="cublaslt",
    version="130100",
    build_digest="1" * 16,
    arch="sm_90",
    device_name="NVIDIA H100 80GB HBM3",
    compute_units=132,
)
LAYER = Problem.linear(tokens=128, in_features=4096, out_features=6144, dtype="bf16")
FP8 = Problem.linear(16, 3584, 8192, "f8e4m3", bias=True, scale_a="row", scale_b="row", bias_type="f32")
BATCHED = Problem(m=64, n=32, k=16, dtype="f32", compute_type="tf32", batch=4, stride_a=0, ldd=72, beta=0.5)
CONFIG = {"id": 66, "tile": 20, "split_k": -2, "reduction": 1, "swizzle": 1, "custom": 3, "stages": 35}


def kernel(index, **more):
    return {"index": index, "name": f"Cijk_made_up_{index}", **more}


def result(problem, day, solution, target=MI300X, **changes):
    usual = {"is_default": False, "time_us": 40.0 + day, "default_time_us": 60.0, "verified": True}
    made = {"created_at": datetime(2025, 1, day, 12, 0, 0, 123456, UTC), "created_by": "node-1"}
    return Result(problem=problem, target=target, solution=solution, **(usual | made | changes))


def with_evidence(problem, day):
    winner = kernel(1, workspace_bytes=32 << 20, lossy_reduction=True)
    times = {"time_us": 45.0, "default_time_us": 70.0, "spread": 0.02, "error": 0.001, "tolerance": 0.01}
    return result(
        problem,
        day,
        winner,
        alternatives=[{"workspace_limit_bytes": 1 << 20, "solution": kernel(8), "is_default": False} | times],
        runners_up=[{"solution": winner, "time_us": 41.0, "samples_us": [40.1, 124 / 3]}],
        rejections=[{"solution": kernel(9), "reason": "wrong_result", "detail": "NaN at 0, 0"}],
        default_solution=kernel(0),
        screened_us=[41.0, 60.0, 900.5],
        notes=["naïve 'quotes' <b>"],
        settings={"budget_s": 5, "exhaustive": True, "workspace_bytes": 64 << 20},
        candidates_timed=321,
        tuning_s=2.25,
        checking_s=0.125,
        spread=0.01,
        error=0.002,
        tolerance=0.01,
    )


def fill(db):
    add = db.results.add
    add(with_evidence(LAYER, 1))
    db.results.quarantine(add(result(LAYER, 2, kernel(2))).id, "NaNs")
    earlier = add(result(LAYER.with_n(1), 9, kernel(3)))
    add(result(LAYER.with_n(1), 3, kernel(4)))  # from a machine whose clock was behind
    db.results.rollback(earlier.id, "slower in the model")
    add(result(LAYER.with_n(2), 4, kernel(5), verified=False, settings={"verify": False}))
    add(result(BATCHED, 5, kernel(0), is_default=True, time_us=60.0))
    add(result(FP8, 6, {"config": CONFIG | {"inner_shape": 2, "cluster": 5}, "name": "algo 66"}, H100))
    db.demand.record(MI300X.id, [Demand(problem=LAYER, calls=70)])
    db.guesses.add([Guess(problem=LAYER.with_n(4), backend="hipblaslt", solution=kernel(6), source="a.csv")])


folder = Path(sys.argv[1])
with TemporaryDirectory() as scratch, Database(f"{scratch}/results.db") as db:
    fill(db)
    served = tuple(db.results.get(each.id).result for each in db.results.current(MI300X.id))
    Snapshot(served, 'W/"made-up"', withdrawn_keys(db.results.withdrawn())).write(folder / "snapshot.jsonl")
    for name, command in (("backup", ["export", "--format", "jsonl"]), ("list", ["list", "--json"])):
        with (folder / f"{name}.jsonl").open("w") as file, redirect_stdout(file), suppress(SystemExit):
            main([*command, "--db", f"{scratch}/results.db"])
