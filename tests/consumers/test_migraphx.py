"""The real MIGraphX driver loads an export, and launches its winners on the rig."""

import pytest

from tests.support.cli import run_gemmtune
from tests.support.rig import gemms_of
from tests.support.rig_migraphx import Product

PRODUCTS = [
    Product((1, 128, 256), (256, 192)),
    Product((32, 256), (192, 256), c=(32, 192), trans_weight=True),
    Product((1, 8, 64, 128), (1, 8, 128, 64)),
    Product((2, 40, 256), (256, 128)),
]


@pytest.fixture
def gemmtune(migraphx, tmp_path):
    environment = migraphx.rig.env(GEMMTUNE_DB=tmp_path / "results.db")
    return lambda *arguments: run_gemmtune(*arguments, env=environment)


def test_a_captured_model_runs_the_winners(migraphx, gemmtune, tmp_path):
    captured, exported = tmp_path / "captured.json", tmp_path / "exported.json"
    migraphx.capture(PRODUCTS, captured)
    results = gemmtune("tune", captured, "--exhaustive", "--json").objects
    gemmtune("export", "--format", "migraphx", "--like", captured, "-o", exported)
    assert not any(result["is_default"] for result in results)
    assert migraphx.run(PRODUCTS, exported) == gemms_of(results)
