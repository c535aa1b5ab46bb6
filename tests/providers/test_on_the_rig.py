"""A client on the rig's MI300X, with Triton's real compiler. The rig only logs a generated kernel."""

import logging
import os
import struct
import sys
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

import pytest

from gemmtune import Client, Problem, Result, Solution
from gemmtune.client.snapshot_files import write_snapshot
from gemmtune.errors import Untunable
from gemmtune.model import Choice, Settings
from gemmtune.model.snapshot import Snapshot
from gemmtune.tuner.devices import Device, open_library
from gemmtune.tuner.generated import binaries, build, kernel, parameters
from gemmtune.tuner.generated.variant import Form, Tiling, Variant
from gemmtune.tuner.repack.pieces import PieceSize
from gemmtune.tuner.repack.space import wrap
from gemmtune.tuner.tuner import Tuner
from tests.support.rig import GFX1100, InProcess, read_launches
from tests.support.waiting import eventually

GPU = Device("hip")
LAYERS = [Problem.linear(tokens, 1000, 70, "f16", bias=True, alpha=2, lda=1008) for tokens in (20, 24)]
TILING = Tiling(m=32, n=16, k=64, split=3, stages=2)


@pytest.fixture(scope="module")
def _process(triton, mi300x_rig, tmp_path_factory):
    folder = tmp_path_factory.mktemp("generated")
    arguments = f"{len(parameters.NAMES) + parameters.HIDDEN_POINTERS}@{folder / 'arguments'}"
    variables = {"GEMMTUNE_DISABLED_PROVIDERS": "rocblas", "GEMMTUNE_KERNEL_CACHE": folder / "kernels"}
    with mi300x_rig.process(arguments=arguments, log=folder / "launches", **variables) as call:
        yield call


@pytest.fixture
def app(_process):
    return InProcess(_process, Application)


class Application(logging.Handler):
    """Each one starts with no compiled kernel in memory, as a new process would."""

    def __init__(self):
        super().__init__()
        self.warnings, self.log = [], Path(os.environ["FAKEHIP_LOG"])
        self.kernels = self.log.with_name("kernels")
        logging.getLogger("gemmtune.client").handlers = [self]

    def emit(self, record):
        self.warnings.append(record.getMessage())

    def client(self, tuned_with=None):
        binaries._binaries.cache_clear()
        results = []
        with closing(open_library(GPU)) as library:
            for problem in LAYERS:
                name = str(Variant(TILING, Form.of(problem), tuned_with or build.current_build()))
                size_bytes = kernel.workspace_bytes(TILING, problem)
                best = Solution(provider="triton", name=name, workspace_bytes=size_bytes)
                with closing(library.plan(problem)) as plan:
                    lt = {"solution": plan.default(0).solution, "is_default": True, "time_us": 9}
                choice = Choice(
                    workspace_limit_bytes=0, solution=best, is_default=False, time_us=3, default_time_us=9
                )
                place = {"problem": problem, "target": library.target}
                results.append(Result(**place, **lt, default_time_us=9, verified=True, best=choice))
        write_snapshot(Snapshot.of(results), path := self.log.with_name("snapshot.jsonl"))
        client = Client(path, device="hip:0", timeout_s=60)
        self.runtime = client.dispatcher.contexts.runtime
        self.operands = {name: self.runtime.allocate(1 << 18) for name in ("a", "b", "d", "bias")}
        return client

    def launched(self, client):
        """For each layer, whether the generated kernel ran."""
        self.log.write_text("")
        for problem in LAYERS:
            client.run(problem, **self.operands)
        return [each.kernel == "gemmtune_gemm" for each in read_launches(self.log)]


def test_it_is_compiled_at_start_up_and_launched_with_the_right_arguments(app):
    with app.client() as client:
        assert app.launched(client) == [True, True]
        assert (app.warnings, client.stats().fallbacks, client.stats().tuned) == ([], {}, 2)
        context = client.dispatcher.context(0)
    earlier, line = (each.split() for each in app.log.with_name("arguments").read_text().splitlines()[-2:])
    [x, y, z, threads, shared_bytes, *values, scratch, profile] = map(int, line[1:])
    given = dict(zip(parameters.NAMES, values, strict=True))
    assert (x, y, z, threads, scratch, profile) == (2, 3, 3, 256, 0, 0)
    assert 0 < shared_bytes <= 64 << 10
    sizes = {"m": 70, "n": 24, "k": 1000, "lda": 1008, "ldb": 1000, "ldd": 70}
    parts = {"split": 3, "part_steps": 5, "longer_parts": 1, "partials": context.workspace}
    assert (app.operands | sizes | parts).items() <= given.items()
    assert given["counters"] == context.workspace + context.workspace_bytes - 6 * 16
    assert struct.unpack("<f4x", given["alpha"].to_bytes(8, "little")) == (2,)
    assert given["ticket"] % 256 == 1
    assert str(given["ticket"]) not in earlier
    assert "triton" not in sys.modules


def test_it_is_captured_in_a_graph(app):
    with app.client() as client:
        stream = app.runtime.create_stream()
        graph = app.runtime.capture(stream, lambda: client.run(LAYERS[0], **app.operands, stream=stream))
        app.log.write_text("")
        app.runtime.replay(graph, stream)
    assert [each.kernel for each in read_launches(app.log)] == ["gemmtune_gemm"]


def assert_falls_back(app, client, cause, warning):
    assert not any(app.launched(client))
    assert (client.stats().fallbacks, client.stats().hits) == ({f"triton: {cause}": 2}, 2)
    assert [warning in each for each in app.warnings] == [True]


def test_another_triton_gives_the_lt_winner(app):
    with app.client(tuned_with="3.1.0-0123abcd") as client:
        assert_falls_back(app, client, "renamed", "3.1.0-0123abcd")


def test_a_missing_triton_gives_the_lt_winner(app):
    tuned_with = build.current_build()
    build.current_build.cache_clear()
    with patch.object(build, "package_folder", return_value=None), app.client(tuned_with) as client:
        assert_falls_back(app, client, "unavailable", "Triton is not installed")


def test_a_damaged_binary_gives_the_lt_winner_until_it_is_compiled_again(app):
    app.client().close()
    [path] = app.kernels.glob("*.kernel")
    path.write_bytes(path.read_bytes()[:-100])
    with app.client() as client:
        assert_falls_back(app, client, "damaged", path.name)
        eventually(lambda: all(app.launched(client)))
    assert len(app.warnings) == 1


def test_repacking_is_right_with_hips_own_copies(rig, monkeypatch):
    rig.use(monkeypatch, **GFX1100, GEMMTUNE_DISABLED_PROVIDERS="rocblas,triton")
    problem = Problem(m=37, n=21, k=45, dtype="f16", trans_a="T", trans_b="T", epilogue="bias", beta=1)
    with Tuner(GPU) as tuner:
        padded = Problem(m=32, n=24, k=48, dtype="f16", trans_a="T", trans_b="T", epilogue="bias", beta=1)
        inner = tuner.tune(padded, Settings(budget_s=0.05, providers=())).solution
        assert tuner.check(problem, wrap(PieceSize(32, 21, 45), inner), 8 << 20) is None
        result = tuner.tune(problem, Settings(budget_s=0.3))
    assert [each.name for each in result.providers] == ["repack"]
    assert not [each for each in result.rejections if result.saw_fail(each.solution)]


NEW_KINDS = [
    Problem.linear(20, 256, 128, "f16", groups=4),
    Problem.linear(3, 256, 128, "f8e4m3fnuz", scale_a="block2d", scale_b="block"),
]


@pytest.mark.parametrize("problem", NEW_KINDS, ids=str)
def test_what_hipblaslt_lacks_is_tuned_with_generated_kernels_alone(
    triton, mi300x_rig, monkeypatch, tmp_path, problem
):
    mi300x_rig.use(monkeypatch, GEMMTUNE_DISABLED_PROVIDERS="rocblas", GEMMTUNE_KERNEL_CACHE=tmp_path)
    with Tuner(GPU) as tuner:
        result = tuner.tune(problem, Settings(budget_s=0.1, verify=False))
        assert (result.has_lt_kernel, result.best.solution.provider) == (False, "triton")
        assert (result.pytorch, result.winner.speedup) == (None, 1)
        # The rig does not run the kernel, and the check must notice.
        assert tuner.check(problem, result.best.solution, 1 << 20).reason == "wrong_result"
        with pytest.raises(Untunable, match=r"neither groups nor scales.*needs the provider triton"):
            tuner.tune(problem, Settings(providers=()))
        with pytest.raises(Untunable, match="it has over 2,048 groups"):
            tuner.tune(problem.replace(groups=2049), Settings())
