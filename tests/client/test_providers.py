"""Results whose `best` is another provider's, through the Client and through PyTorch."""

from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import pytest

from gemmtune import Solution
from gemmtune.client import stream_contexts
from gemmtune.errors import LibraryError
from gemmtune.model import Baseline, Choice
from gemmtune.model.solution import NO_LT_KERNEL
from gemmtune.tuner.backends.cpu.plan import CpuKernel
from tests.client.cpu import DEFAULT, LAYER, TUNED, assert_close, random, run_layer, tuned
from tests.support import lacking
from tests.support.provider import EINSUM

BIASED = LAYER.replace(epilogue="bias")
DEFAULT_WON = {"name": DEFAULT, "is_default": True}


def with_best(problem=BIASED, best=EINSUM, **changes):
    choice = Choice(workspace_limit_bytes=0, solution=best, is_default=False, time_us=20, default_time_us=50)
    return tuned(problem, best=choice, **changes)


def without_lt_kernel(best=EINSUM, pytorch_us=50):
    """With no time for PyTorch, no speed-up is claimed."""
    times = {"time_us": 20, "default_time_us": pytorch_us or 20}
    choice = Choice(workspace_limit_bytes=0, solution=best, is_default=False, **times)
    pytorch = pytorch_us and Baseline(version="2", time_us=pytorch_us, is_beaten=True)
    return tuned(BIASED, solution=NO_LT_KERNEL, is_default=True, best=choice, pytorch=pytorch, **times)


@pytest.fixture
def gt():
    if not find_spec("torch"):
        lacking("torch", "PyTorch is not installed")
    from gemmtune.integrations import torch as gt

    yield gt
    gt.use()


@pytest.fixture(params=["client", "pytorch"])
def way(request):
    return request.param


@pytest.fixture
def run_twice(request, way):
    """Runs a layer with two different biases, and checks the numbers."""

    def run(client):
        linear, wrap = client.linear, lambda array: array
        if way == "pytorch":
            gt = request.getfixturevalue("gt")
            from torch import from_numpy as wrap

            gt.use(client)
            linear = gt.linear
        x, weight = random(5, 12), random(7, 12)
        for bias in (random(7), -random(7)):
            assert_close(linear(wrap(x), wrap(weight), wrap(bias)), x @ weight.T + bias)
        return client.stats()

    return run


@pytest.mark.parametrize(
    "lt_part",
    [
        {},
        DEFAULT_WON,
        {"name": "from another release"},
        {"solution": Solution(name=TUNED, workspace_bytes=1)},
    ],
    ids=["tuned", "default", "unknown", "too large"],
)
def test_the_best_runs_whatever_the_lt_winner_is(client_with, einsum, run_twice, launched, caplog, lt_part):
    client = client_with(with_best(**lt_part))
    stats = run_twice(client)
    assert (einsum.launches, launched, caplog.messages) == (2, [], [])
    assert (stats.hits, stats.rejections) == (2, {})
    assert client.solve(BIASED).best.solution == EINSUM


@pytest.mark.parametrize(
    ("fault", "best", "why"),
    [
        ("", EINSUM.model_copy(update={"provider": "newer", "name": DEFAULT}), "does not have it"),
        ("cannot_open", EINSUM, "its compiler is not installed"),
        ("cannot_plan", EINSUM, "not a linear layer"),
        ("refuses", EINSUM, "its template has changed"),
        ("", EINSUM.model_copy(update={"workspace_bytes": 1}), "it needs 1 bytes"),
        ("launch_fails", EINSUM, "status 700"),
    ],
)
def test_otherwise_the_lt_winner_runs_with_one_warning(
    client_with, einsum, run_twice, launched, caplog, fault, best, why
):
    einsum.fault = fault
    client = client_with(with_best(best=best))
    stats = run_twice(client)
    assert (einsum.launches, launched) == (0, [TUNED] * 2)
    assert (stats.hits, stats.rejections) == (2, {})
    [(cause, calls)] = stats.fallbacks.items()
    assert (cause.partition(":")[0], calls, stats.calls) == (best.provider, 2, 2)
    [warning] = caplog.messages
    assert why in warning
    client.close()
    assert not einsum.unclosed


@pytest.mark.parametrize(("eager", "launches"), [("auto", 0), ("always", 2)])
def test_a_program_that_needs_the_same_bits_waits_for_its_kernel(
    client_with, einsum, gt, monkeypatch, eager, launches
):
    import torch

    einsum.fault = "uncompiled"
    client = client_with(with_best())
    monkeypatch.setattr(client.dispatcher.refresher.compiling, "wait", lambda: setattr(einsum, "fault", ""))
    gt.use(client, eager=eager)
    for _ in range(2):
        gt.linear(torch.ones(5, 12), torch.ones(7, 12), torch.ones(7))
    assert einsum.launches == launches


def test_when_both_fail_to_launch_the_default_runs(
    client_with, einsum, run_twice, way, launched, tuned_launch_fails
):
    einsum.fault = "launch_fails"
    stats = run_twice(client_with(with_best()))
    assert launched == {"client": [DEFAULT] * 2, "pytorch": []}[way]
    assert (stats.hits, stats.rejections) == (0, {"launch_failed": 2})


def test_where_the_default_was_the_lt_winner_a_failed_best_goes_back_to_it(
    client_with, einsum, run_twice, way, launched
):
    einsum.fault = "launch_fails"
    assert run_twice(client_with(with_best(**DEFAULT_WON))).hits == 2
    assert launched == {"client": [DEFAULT] * 2, "pytorch": []}[way]


@pytest.mark.parametrize("pytorch_us", [50, None])
def test_with_no_lt_kernel_a_client_runs_the_best_and_pytorch_does_if_it_was_beaten(
    client_with, einsum, run_twice, way, launched, pytorch_us
):
    stats = run_twice(client_with(without_lt_kernel(pytorch_us=pytorch_us)))
    runs = 2 if pytorch_us or way == "client" else 0
    assert (einsum.launches, launched) == (runs, [])
    assert (stats.hits, stats.tuned) == (2, runs)


@pytest.mark.parametrize(
    ("fault", "best", "reason"),
    [
        ("cannot_open", EINSUM, "unavailable"),
        ("uncompiled", EINSUM, "uncompiled"),
        ("refuses", EINSUM, "renamed"),
        ("", EINSUM.model_copy(update={"workspace_bytes": 1}), "workspace"),
        ("launch_fails", EINSUM, "launch_failed"),
    ],
)
def test_with_no_lt_kernel_a_best_that_cannot_run_is_rejected_for_its_own_reason(
    client_with, einsum, run_twice, way, launched, caplog, fault, best, reason
):
    einsum.fault = fault
    stats = run_twice(client_with(without_lt_kernel(best)))
    assert launched == {"client": [DEFAULT] * 2, "pytorch": []}[way]
    assert (stats.hits, stats.rejections, stats.fallbacks) == (0, {reason: 2}, {})
    [warning] = caplog.messages
    assert "running the default" in warning


def test_with_no_lt_kernel_the_best_takes_over_once_it_is_compiled(
    client_with, einsum, run_twice, monkeypatch
):
    einsum.fault, when_compiled = "uncompiled", []
    client = client_with(without_lt_kernel())
    monkeypatch.setattr(
        client.dispatcher.refresher.compiling, "hurry", lambda _, then: when_compiled.append(then)
    )
    run_twice(client)
    einsum.fault = ""
    when_compiled[0]()
    stats = run_twice(client)
    assert (einsum.launches, stats.tuned, stats.rejections) == (2, 2, {"uncompiled": 2})


def test_a_default_that_fails_to_launch_raises(client_with, monkeypatch):
    def fail(*_):
        raise LibraryError("status 13")

    monkeypatch.setattr(CpuKernel, "launch", fail)
    with pytest.raises(LibraryError, match="status 13"):
        run_layer(client_with(tuned()))


def test_solve_leaves_out_a_best_that_does_not_run(client_with):
    result = client_with(with_best()).solve(BIASED)
    assert (result.best, result.solution.name) == (None, TUNED)


def test_a_provider_that_cannot_open_is_tried_and_reported_once(client_with, einsum, caplog):
    einsum.fault = "cannot_open"
    client = client_with(with_best(LAYER), with_best(BIASED))
    with ThreadPoolExecutor(2) as pool:
        assert all(pool.map(client.solve, [LAYER, BIASED] * 2))
    run_layer(client)
    assert (len(einsum.runtimes), len(caplog.messages)) == (1, 1)


def test_every_stream_has_its_own_handle_over_the_one_runtime(client_with, einsum):
    client = client_with()
    for stream in (1, 2):
        client.prepare(stream)
    assert len(einsum.runtimes) > 2
    assert len(set(einsum.runtimes)) == 1


def test_a_compiled_layer_runs_the_best_where_the_default_was_the_lt_winner(client_with, einsum, gt):
    import torch

    gt.use(client_with(with_best(LAYER, **DEFAULT_WON)))
    x, weight = torch.randn(5, 12), torch.randn(7, 12)
    torch.compiler.reset()
    assert_close(torch.compile(gt.linear, fullgraph=True, backend="eager")(x, weight), x @ weight.T)
    assert einsum.launches == 1


def test_an_evicted_plan_is_closed_and_made_again_when_pytorch_needs_it(client_with, einsum, gt, monkeypatch):
    import torch

    monkeypatch.setattr(stream_contexts, "MAX_PREPARED", 2)
    gt.use(client := client_with(*(with_best(LAYER.with_n(tokens)) for tokens in range(2, 6))))
    weight = torch.randn(7, 12)

    def work(_):
        for tokens in [*range(2, 6)] * 10:
            x = torch.randn(tokens, 12)
            assert_close(gt.linear(x, weight), x @ weight.T)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(3)))
    assert client.stats().hits == 120
    client.close()
    assert not einsum.unclosed
