"""Repacking over the CPU's library, held to the tuner's own check. Here 16 bytes are four elements."""

from contextlib import closing, contextmanager
from random import Random

import pytest

from gemmtune.errors import Untunable
from gemmtune.model import Problem, Solution
from gemmtune.model.solution import REPACK
from gemmtune.tuner.backends.cpu import CpuLibrary
from gemmtune.tuner.backends.cpu.plan import Recipe
from gemmtune.tuner.device_runner import DeviceRunner
from gemmtune.tuner.devices import Device, open_runtime
from gemmtune.tuner.providers import PROVIDERS, Providers, Source
from gemmtune.tuner.repack.pieces import MOST_PIECES, PieceSize, divide, scratch_slots
from gemmtune.tuner.repack.provider import RepackProvider
from gemmtune.tuner.repack.space import promising_sizes, unwrap, wrap
from gemmtune.tuner.repack.steps import Call, steps_of
from gemmtune.tuner.runner import Rejected
from gemmtune.tuner.timing import Stopwatch

CPU = Device("cpu")
PLAIN = Solution(name=Recipe().name)
WORKSPACE_BYTES = 2 << 20
HEAD = Problem.linear(64, 768, 50257, "f16")


@pytest.fixture(autouse=True)
def _repack_on_the_cpu(monkeypatch):
    monkeypatch.setenv("GEMMTUNE_DISABLED_PROVIDERS", "")
    monkeypatch.setitem(PROVIDERS, REPACK, Source(("cpu",), RepackProvider))


@contextmanager
def runner_for(problem, workspace_bytes=WORKSPACE_BYTES):
    runtime = open_runtime(CPU)
    runtime.cache_bytes = 1 << 10
    with (
        closing(Providers(CPU, runtime)) as providers,
        closing(DeviceRunner(providers, Stopwatch(runtime), problem, workspace_bytes)) as runner,
    ):
        yield runner


def random_problem(rng):
    m, n, k = (rng.randint(1, 23) for _ in range(3))
    plain = Problem(m=m, n=n, k=k, dtype="f32", trans_a=rng.choice("NT"), trans_b=rng.choice("NT"))
    padded = {f"ld{name}": getattr(plain, name).rows + rng.choice([0, 0, 1, 3]) for name in "abd"}
    in_place = rng.random() < 0.5
    return plain.replace(
        **padded,
        ldc=None if in_place else m + rng.choice([0, 2]),
        in_place=in_place,
        alpha=rng.choice([1, 2]),
        beta=rng.choice([0, 1]),
        alignment=rng.choice([4, 256]),
        epilogue=rng.choice(["none", "bias", "relu_bias"]),
    )


@pytest.mark.parametrize("seed", range(32))
def test_any_layout_in_any_pieces_is_right_and_the_library_sees_only_aligned_problems(seed, monkeypatch):
    rng, seen, plan = Random(seed), [], CpuLibrary.plan
    problem = random_problem(rng)
    size = PieceSize(*(rng.choice([whole, 4, 8, 12]) for whole in PieceSize.whole(problem)))
    size = size._replace(k=problem.k) if problem.beta or size.count(problem) > MOST_PIECES else size
    with runner_for(problem) as runner:
        monkeypatch.setattr(CpuLibrary, "plan", lambda self, piece: seen.append(piece) or plan(self, piece))
        assert runner.check(wrap(size, PLAIN), other_scalars=seed < 4).error < 1e-5
    matrices = [matrix for piece in seen for matrix in (piece.a, piece.b, piece.c, piece.d)]
    assert matrices
    assert all(matrix.rows % 4 == matrix.ld % 4 == 0 for matrix in matrices)


def test_the_copies_count_as_workspace():
    problem = Problem.linear(100, 1001, 400, "f32")
    whole = wrap(PieceSize.whole(problem), PLAIN)
    with runner_for(problem, 4 << 20) as runner:
        assert runner.screen(whole, None, False).solution.workspace_bytes > 500 * 1001 * 4
    with runner_for(problem) as runner:
        with pytest.raises(Rejected, match="too much workspace"):
            runner.screen(whole, None, False)
        in_pieces = runner.offer_of(REPACK, [], 1).space.propose()
        assert unwrap(in_pieces)[0].count(problem) > 1
        assert runner.check(in_pieces).solution.workspace_bytes <= WORKSPACE_BYTES


def test_an_aligned_problem_gets_no_proposal():
    with runner_for(Problem(m=64, n=7, k=32, dtype="f32")) as runner:
        assert runner.offer_of(REPACK, [], 1) is None


@pytest.mark.parametrize("changes", [{"batch": 2}, {"groups": 2}])
def test_a_batch_and_groups_are_refused(changes):
    problem = Problem(m=63, n=7, k=31, dtype="f32", **changes)
    with runner_for(problem) as runner, pytest.raises(Rejected, match="is not repacked"):
        runner.offer_of(REPACK, [], 1)


def test_a_size_that_padding_would_take_past_the_limit_is_refused():
    with pytest.raises(Untunable, match="too large"):
        RepackProvider(CpuLibrary(open_runtime(CPU))).plan(Problem(m=2**31 - 1, n=1, k=1, dtype="f16"))


@pytest.mark.parametrize(
    "name",
    [
        f"pieces of 6x7x31 by repack 2 around {PLAIN.name}",
        f"pieces of 0x7x31 by repack 2 around {PLAIN.name}",
        f"pieces of 4x7x31 by repack 2 around {PLAIN.name}",
        f"pieces of 999x7x6 by repack 2 around {PLAIN.name}",
        f"pieces of 999x7x31 by repack 0 around {PLAIN.name}",
        "pieces of 999x7x31 by repack 2 around another build's kernel",
        "",
    ],
)
def test_a_stored_name_that_does_not_fit_is_refused(name):
    with runner_for(Problem(m=999, n=7, k=31, dtype="f32")) as runner, pytest.raises(Rejected) as refusal:
        runner.screen(Solution(provider=REPACK, name=name), None, False)
    assert refusal.value.reason == "unsupported"


def test_an_odd_vocabulary_leaves_its_weight_in_place_but_for_the_last_rows():
    pieces = divide(HEAD, promising_sizes(HEAD, 31 << 20, can_round=True)[0])
    steps = list(steps_of(pieces, scratch_slots(pieces)[0]))
    copies = [copy for step in steps if not isinstance(step, Call) for copy in step]
    assert len(steps) == 4
    assert [copy.block.lines for copy in copies if copy.source.base == "a"] == [1]


def test_an_output_far_larger_than_the_workspace_is_made_in_pieces():
    problem = HEAD.with_n(8192)
    sizes = promising_sizes(problem, 31 << 20, can_round=True)
    assert sizes
    assert all(scratch_slots(divide(problem, size))[1] <= 31 << 20 for size in sizes)


def test_inputs_that_are_both_too_large_are_divided_along_k_and_rounded_once():
    gradient = Problem(m=1024, n=700, k=30_523, dtype="bf16")
    assert not promising_sizes(gradient, 31 << 20, can_round=False)
    pieces = divide(gradient, promising_sizes(gradient, 31 << 20, can_round=True)[0])
    steps = steps_of(pieces, scratch_slots(pieces)[0])
    written = [
        copy.block for step in steps if not isinstance(step, Call) for copy in step if copy.to.base == "d"
    ]
    assert {piece.problem.d_type for piece in pieces} == {"f32"}
    assert [(block.lines, block.line_bytes, block.rounds_to) for block in written] == [(700, 2048, "bf16")]


def test_k_is_not_divided_where_there_is_a_c():
    problem = Problem(m=8, n=7, k=31, dtype="f32", beta=1)
    with runner_for(problem) as runner, pytest.raises(Rejected, match="cannot be divided"):
        runner.screen(wrap(PieceSize(8, 7, 16), PLAIN), None, False)
