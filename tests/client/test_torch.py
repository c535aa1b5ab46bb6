import copy
import json
import pickle
import subprocess
import sys
from importlib.util import find_spec

import pytest

from gemmtune import Problem
from gemmtune.client.snapshot_files import (
    write_snapshot,
)
from gemmtune.model.snapshot import Snapshot
from tests.client.cpu import LAYER, TUNED, tuned
from tests.support import lacking

if find_spec("torch"):
    import torch
    from torch import nn
    from torch._dynamo.backends.common import aot_autograd
    from torch._functorch.aot_autograd import make_boxed_func
    from torch.nn import functional
    from torch.testing import assert_close

    from gemmtune.integrations import torch as gt


@pytest.fixture(autouse=True)
def _fresh_torch():
    if not find_spec("torch"):
        lacking("torch", "PyTorch is not installed")
    torch.manual_seed(0)
    yield
    gt.use()
    torch.compiler.reset()


@pytest.fixture
def tune(client_with):
    """Records what a function runs, and makes all of it tuned."""

    def tune(function):
        with gt.record() as recording:
            function()
        client = client_with(*(tuned(demand.problem) for demand in recording.demands))
        gt.use(client)
        return client

    return tune


@pytest.fixture
def model():
    return nn.Sequential(nn.Linear(12, 8), nn.ReLU(inplace=True), nn.Linear(8, 4, bias=False))


def recorded(function):
    with gt.record() as recording:
        function()
    return {str(demand.problem): demand.calls for demand in recording.demands}


@pytest.mark.parametrize("mode", ["enable_grad", "no_grad", "inference_mode"])
def test_a_recorded_model_runs_its_tuned_solutions(model, tune, launched, mode):
    x = torch.randn(2, 3, 12)
    with getattr(torch, mode)():
        expected = model(x)
        client = tune(lambda: model(x))
        assert_close(gt.enable(model)(x), expected)
    assert launched == [TUNED] * 2
    assert (client.stats().hits, client.stats().misses) == (2, 0)


def test_the_recording_is_a_workload_that_the_command_line_reads(model, cli, tmp_path):
    with gt.record(tmp_path / "workload.jsonl"):
        for _ in range(3):
            model(torch.randn(5, 12))
    lines = cli("shapes", tmp_path / "workload.jsonl", "--json").objects
    assert [(line["m"], line["n"], line["k"], line["epilogue"], line["calls"]) for line in lines] == [
        (8, 5, 12, "bias", 3),
        (4, 5, 8, "none", 3),
    ]
    assert json.loads((tmp_path / "workload.jsonl").read_text().splitlines()[0])["calls"] == 3


def test_every_kind_of_product_is_recorded_with_its_layout():
    a, b, batch = torch.randn(16, 32), torch.randn(32, 48), torch.randn(2, 16, 16)
    # Without values, since older releases of PyTorch have no fp8 product on the CPU.
    a8, b8 = (torch.empty(rows, 32, dtype=torch.float8_e4m3fn, device="meta") for rows in (16, 48))
    scale = torch.tensor(1.0, device="meta")

    def products():
        torch.mm(torch.randn(16, 40)[:, :32], b)
        torch.mm(torch.randn(16, 64)[:, ::2], b)
        torch.addmm(torch.randn(16, 48), a, b, alpha=2, beta=3)
        torch.einsum("bij,bkj->bik", batch, batch)
        torch._int_mm(a.to(torch.int8), b.to(torch.int8))
        torch._scaled_mm(a8, b8.t(), scale, scale, out_dtype=torch.bfloat16)
        torch.mm(a[:0], b)

    with torch.inference_mode():
        assert recorded(products).keys() == {
            "f32 NN 48x16x32 ldb=40",
            "f32 NN 48x16x32",
            "f32 NN 48x16x32 alpha beta,in_place",
            "f32 TN 16x16x16 batch=2",
            "i8 NN 48x16x32",
            "f8e4m3 TN 48x16x32",
        }


def test_a_product_that_cannot_be_tuned_is_counted_with_its_reason():
    with gt.record() as recording:
        torch.ones(2, 2, dtype=torch.complex64) @ torch.ones(2, 2, dtype=torch.complex64)
    [reason] = recording.skipped
    assert "complex" in reason


def test_a_tuned_model_can_still_be_recorded(model, tune):
    x = torch.randn(5, 12)
    before = recorded(lambda: model(x))
    tune(lambda: model(x))
    assert recorded(lambda: gt.enable(model)(x)) == before


@pytest.mark.parametrize("transposed", [(False, False), (True, False), (False, True), (True, True)])
@pytest.mark.parametrize(
    ("name", "shapes"),
    [("linear", [(5, 6), (7, 6), (7,)]), ("mm", [(5, 6), (6, 7)]), ("bmm", [(3, 5, 6), (3, 6, 7)])],
)
def test_the_backward_pass_is_right_and_finds_what_was_recorded(tune, name, shapes, transposed):
    operands = [torch.randn(shape, dtype=torch.float64) for shape in shapes]
    operands[:2] = [
        x.mT.contiguous().mT if flip else x for x, flip in zip(operands, transposed, strict=False)
    ]
    operands = [x.requires_grad_() for x in operands]
    theirs = functional.linear if name == "linear" else getattr(torch, name)

    def gradients(product):
        return torch.autograd.grad(product(*operands).square().sum(), operands)

    client = tune(lambda: gradients(theirs))
    assert_close(gradients(getattr(gt, name)), gradients(theirs))
    assert (client.stats().hits, client.stats().misses) == (3, 0)


def test_second_derivatives_are_right(tune):
    operands = [
        torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in [(2, 2, 3), (4, 3), (4,)]
    ]
    client = tune(lambda: functional.linear(*operands))
    assert torch.autograd.gradgradcheck(gt.linear, operands)
    assert client.stats().hits


def test_what_is_untuned_or_unsupported_goes_to_pytorch(client_with, launched):
    gt.use(client_with(tuned(), tuned(LAYER.with_n(6), is_default=True)))
    x, weight = torch.randn(5, 12), torch.randn(7, 12)

    class Subclass(torch.Tensor):
        pass

    for operands in [
        (torch.randn(4, 12), weight),
        (torch.randn(6, 12), weight),
        (torch.randn(61)[1:].view(5, 12), weight),
        (torch.randn(5, 24)[:, ::2], weight),
        (x[:0], weight),
        (x, weight[0]),
        (x, weight, torch.randn(5, 7)),
        (x.bfloat16(), weight.bfloat16()),
        (x.long(), weight.long()),
        (x.as_subclass(Subclass), weight),
        (x.to_sparse(), weight),
        (x.to("meta"), weight.to("meta")),
        (x._neg_view(), weight),
    ]:
        assert_close(gt.linear(*operands), functional.linear(*operands), rtol=0, atol=0)
    assert not launched


def test_pytorch_raises_its_own_errors(client_with):
    gt.use(client_with(tuned(), tuned(Problem(m=7, n=5, k=12, dtype="f32"))))
    x = torch.randn(5, 12)
    for call in (
        lambda: gt.linear(x, torch.randn(7, 11)),
        lambda: gt.linear(x, torch.randn(7, 12).double()),
        lambda: gt.mm(x[None], torch.randn(1, 12, 7)),
        lambda: gt.bmm(x, torch.randn(12, 7)),
    ):
        with pytest.raises(RuntimeError):
            call()


def test_transforms_and_autocast_mean_what_they_do_in_pytorch(client_with):
    gt.use(client_with(tuned()))
    x, weight = torch.randn(5, 12), nn.Parameter(torch.randn(7, 12))

    def outcomes(linear):
        with torch.autocast("cpu"):
            yield linear(x, weight)
            with torch.no_grad():
                yield linear(x, weight)
        yield torch.vmap(lambda row: linear(row, weight))(torch.stack([x, -x]))
        yield torch.func.jvp(lambda x: linear(x, weight), (x,), (x,))
        with torch.autograd.forward_ad.dual_level():
            yield torch.autograd.forward_ad.unpack_dual(
                linear(torch.autograd.forward_ad.make_dual(x, x), weight)
            )

    assert_close(list(outcomes(gt.linear)), list(outcomes(functional.linear)))


def test_a_default_device_does_not_switch_tuning_off(client_with, launched):
    gt.use(client_with(tuned()))
    with torch.device("cpu"):
        gt.linear(torch.randn(5, 12), torch.randn(7, 12))
    assert launched == [TUNED]


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_model_compiles_to_one_graph_that_runs_the_tuned_solutions(model, tune, launched, dynamic):
    x, other = torch.randn(5, 12), torch.randn(3, 12)
    plain = copy.deepcopy(model)
    tune(lambda: model(x))
    compiled = torch.compile(gt.enable(model), fullgraph=True, dynamic=dynamic, backend="aot_eager")
    for each in (plain, compiled):
        each(x).square().sum().backward()
    assert launched == [TUNED] * 2
    assert_close([p.grad for p in model.parameters()], [p.grad for p in plain.parameters()])
    assert_close(compiled(other), plain(other))


def test_the_compiler_sees_an_untuned_layer_as_pytorchs_own(model, tune):
    x, graphs = torch.randn(5, 12), []
    tune(lambda: model[0](x))

    def keep(graph, inputs):
        graphs.append(graph.code)
        return make_boxed_func(graph)

    torch.compile(gt.enable(model), fullgraph=True, backend=aot_autograd(fw_compiler=keep))(x)
    assert graphs[0].count("ops.gemmtune.product") == 1
    for strict in (True, False):
        assert "gemmtune" not in torch.export.export(model, (x,), strict=strict).graph_module.code


def test_dynamic_sizes_are_compiled_once(model, tune, launched):
    tune(lambda: model(torch.randn(5, 12)))
    compiled = torch.compile(gt.enable(model), fullgraph=True, dynamic=True, backend="aot_eager")
    with torch._dynamo.config.patch(error_on_recompile=True):
        for tokens in (3, 5, 6):
            compiled(torch.randn(tokens, 12))
    assert launched == [TUNED] * 2


def test_it_imports_and_compiles_without_the_function_that_pytorch_2_8_added():
    code = """
import sys, pytest, torch._dynamo
from torch.fx.experimental import symbolic_shapes

with pytest.MonkeyPatch.context() as patch:
    patch.delattr(symbolic_shapes, "has_static_value", raising=False)
    import gemmtune.integrations.torch
sys.exit(pytest.main([sys.argv[1], "-k", "compiled_once or compiler_sees", "-p", "no:cacheprovider"]))
"""
    subprocess.run([sys.executable, "-c", code, __file__], check=True)


def test_enabling_keeps_the_model_as_it_is_and_can_be_undone(model, tune, launched):
    x, names = torch.randn(5, 12), list(model.state_dict())
    tune(lambda: model(x))
    twin = pickle.loads(pickle.dumps(gt.enable(gt.enable(model))))
    assert list(twin.state_dict()) == names
    assert_close(twin(x), gt.disable(model)(x))
    assert launched == [TUNED] * 2
    assert type(model[0]) is nn.Linear


def test_a_result_that_is_withdrawn_stops_running(tmp_path, launched):
    path, layer, x = tmp_path / "snapshot.jsonl", nn.Linear(12, 7, bias=False), torch.randn(5, 12)
    write_snapshot(Snapshot.of((tuned(),)), path)
    gt.enable(layer, path)(x)
    write_snapshot(Snapshot(), path)
    gt.client_for("cpu").refresh()
    layer(x)
    gt.client_for("cpu").close()
    assert_close(layer(x), x @ layer.weight.T)
    assert launched == [TUNED]


def test_a_lossy_solution_is_not_run_when_determinism_is_asked_for(client_with, launched, monkeypatch):
    from gemmtune.tuner.backends.cpu import plan

    lossy = tuned().solution.model_copy(update={"lossy_reduction": True})
    monkeypatch.setattr(plan, "Solution", lambda name: lossy)
    gt.use(client := client_with(tuned()))
    for deterministic in (False, True):
        monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda asked=deterministic: asked)
        gt.linear(torch.randn(5, 12), torch.randn(7, 12))
    assert launched == [TUNED]
    assert client.stats().rejections == {"lossy_reduction": 1}


def test_one_variable_switches_it_all_off(client_with, launched, monkeypatch):
    client = client_with(tuned())
    monkeypatch.setenv("GEMMTUNE_DISABLE", "1")
    layer = gt.enable(nn.Linear(12, 7, bias=False), client)
    gt.linear(torch.randn(5, 12), layer.weight)
    assert type(layer) is nn.Linear
    assert not launched


def test_the_client_takes_tensors_and_returns_one(client_with, launched):
    x, weight = torch.randn(5, 12), nn.Parameter(torch.randn(7, 12))
    assert_close(client_with(tuned()).linear(x, weight), x @ weight.T)
    assert launched == [TUNED]
