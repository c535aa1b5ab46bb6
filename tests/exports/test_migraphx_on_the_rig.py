"""The real MIGraphX driver finds the rows of problems whose keys were never captured."""

import json

from tests.exports.test_on_the_rig import results_of, run_command
from tests.support.rig_migraphx import Product

LAYER = {"m": 192, "k": 256, "dtype": "f16"}
# Each problem as a user would tune it, with the products of a model that come to it.
PRODUCTS = [
    (
        LAYER | {"n": 128},
        [
            Product((128, 256), (256, 192)),
            Product((1, 128, 256), (256, 192)),
            Product((1, 128, 256), (1, 256, 192)),
            Product((1, 1, 128, 256), (256, 192)),
        ],
    ),
    (LAYER | {"n": 1}, [Product((1, 1, 256), (256, 192))]),
    (
        LAYER | {"n": 64, "batch": 8},
        [Product((1, 8, 64, 256), (1, 8, 256, 192)), Product((2, 4, 64, 256), (2, 4, 256, 192))],
    ),
    (
        LAYER | {"n": 48, "batch": 8, "stride_a": 0},
        [Product((8, 48, 256), (256, 192)), Product((1, 8, 48, 256), (256, 192))],
    ),
]


def test_ordinary_tensors_of_rank_2_to_4_run_the_winners(migraphx, tmp_path):
    workload, cache = tmp_path / "workload.jsonl", tmp_path / "cache.json"
    workload.write_text("".join(f"{json.dumps(problem)}\n" for problem, _ in PRODUCTS))
    with migraphx.rig.process(GEMMTUNE_DB=tmp_path / "results.db") as call:
        results = results_of(call(run_command, "tune", workload, "--exhaustive", "--json"))
        said = call(run_command, "export", "--format", "migraphx", "-o", cache).expecting(0).stderr
    assert "no key was captured for 4 problems" in said

    index_by_tokens = {result.problem.n: result.solution.index for result in results}
    expected = [index_by_tokens[problem["n"]] for problem, products in PRODUCTS for _ in products]
    run = migraphx.run([product for _, products in PRODUCTS for product in products], cache)
    assert run.indices == sorted(expected)
