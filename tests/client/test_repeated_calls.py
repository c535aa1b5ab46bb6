"""A call on PyTorch's tensors is checked once. Its repetitions must behave as if they were checked too."""

from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from threading import Barrier

import pytest

from gemmtune import GemmtuneError
from gemmtune.client import BadOperand, arguments
from gemmtune.client.snapshot_files import write_snapshot
from gemmtune.client.stream_contexts import MAX_UNOWNED
from gemmtune.model.snapshot import Snapshot
from tests.client.cpu import tuned
from tests.support import lacking

if find_spec("torch"):
    import torch
    from torch.testing import assert_close


@pytest.fixture(autouse=True)
def _torch():
    if not find_spec("torch"):
        lacking("torch", "PyTorch is not installed")
    torch.manual_seed(0)


@pytest.fixture
def client(client_with):
    """It has seen the tuned layer once."""
    client = client_with(tuned())
    client.linear(*layer())
    return client


@pytest.fixture
def checked(monkeypatch):
    """The problems of the calls that went through the checks."""
    problems, check = [], arguments.of_product

    def noting(*given, **options):
        gemm = check(*given, **options)
        problems.append(gemm.problem)
        return gemm

    monkeypatch.setattr(arguments, "of_product", noting)
    return problems


def layer():
    return torch.randn(5, 12), torch.randn(7, 12)


def test_other_tensors_of_the_same_layouts_are_not_checked_again(client, checked):
    x, weight = layer()
    assert_close(client.linear(x, weight), x @ weight.T)
    assert (checked, client.stats().tuned) == ([], 2)


def test_each_repetition_uses_its_own_vectors_scalars_and_output(client, checked):
    for alpha in (2, 3, 2, 3):
        a, b, bias, out = torch.randn(5, 12), torch.randn(12, 7), torch.randn(7), torch.empty(5, 7)
        assert client.matmul(a, b, out, alpha=alpha, bias=bias, activation="relu") is out
        assert_close(out, (alpha * a @ b + bias).relu())
    assert len(checked) == 2


@pytest.mark.parametrize(
    "other",
    [lambda x: x.T.contiguous().T, lambda x: torch.randn(61)[1:].view(5, 12), lambda x: x.view(1, 5, 12)],
    ids=["strides", "alignment", "shape"],
)
def test_another_layout_is_checked(client, checked, other):
    x, weight = layer()
    x = other(x)
    assert_close(client.linear(x, weight), x @ weight.T)
    assert len(checked) == 1


@pytest.mark.parametrize(
    "bad",
    [lambda x: x._neg_view(), lambda x: x.to("meta"), lambda x: x.to_sparse(), lambda x: x.tolist()],
    ids=["negated", "meta", "sparse", "list"],
)
def test_a_bad_operand_is_still_refused(client, bad):
    x, weight = layer()
    with pytest.raises(BadOperand, match="x: "):
        client.linear(bad(x), weight)


def test_an_output_that_overlaps_an_input_is_refused_in_a_repetition(client):
    x, weight = layer()
    client.linear(x, weight, out=torch.empty(5, 7))
    with pytest.raises(BadOperand, match="overlaps"):
        client.linear(x, weight, out=weight.view(-1)[48:83].view(5, 7))


def test_adding_to_another_array_is_right_each_time(client):
    a, b = torch.randn(5, 12), torch.randn(12, 7)
    for c in (torch.randn(5, 7), torch.randn(5, 7)):
        assert_close(client.matmul(a, b, beta=2, c=c), a @ b + 2 * c)


def test_a_withdrawn_result_stops_running(client, tmp_path):
    write_snapshot(Snapshot.of([]), tmp_path / "snapshot-0.jsonl")
    client.refresh()
    client.linear(*layer())
    assert (client.stats().tuned, client.stats().misses) == (1, 1)


def test_another_thread_does_not_use_this_one_s_workspace(client, checked):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(client.linear, *layer()).result()
    assert len(checked) == 1


def test_a_closed_client_refuses_a_repetition(client):
    client.close()
    with pytest.raises(GemmtuneError, match="closed"):
        client.linear(*layer())


def test_a_call_opens_the_spare_workspace_that_a_capture_has_taken(client, monkeypatch):
    contexts, capturing = (
        client.dispatcher.contexts,
        {7, 0},
    )  # the null stream is captured with a blocking one
    monkeypatch.setattr(contexts.runtime, "is_capturing", capturing.__contains__)
    for stream in (7, 5):
        client.linear(*layer(), stream=stream)
    assert not contexts.has_spare
    capturing.clear()
    client.linear(*layer(), stream=5)
    assert contexts.has_spare


def test_a_repetition_frees_what_finished_threads_have_left(client):
    threads, contexts = MAX_UNOWNED + 2, client.dispatcher.contexts
    together = Barrier(threads, timeout=20)
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(lambda _: (client.linear(*layer()), together.wait()), range(threads)))
    assert contexts.need_upkeep
    client.linear(*layer())
    assert not contexts.need_upkeep
