"""`install`: every product is reached at PyTorch's operators."""

import os
import signal
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from dataclasses import make_dataclass
from functools import partial
from importlib.util import find_spec
from unittest import mock

import pytest

from gemmtune import Problem
from gemmtune.model import Baseline
from gemmtune.model.coverage import GROUPED
from gemmtune.tuner.backends.cpu import plan
from tests.client.cpu import DEFAULT, LAYER, TUNED, tuned
from tests.support import lacking
from tests.support.torch_products import float_products, grouped_products, narrow_products
from tests.support.waiting import eventually

if find_spec("torch"):
    import torch
    from torch import nn
    from torch.nn import functional
    from torch.testing import assert_close

    from gemmtune.integrations import torch as gt
    from gemmtune.integrations.torch import captures, meeting, operators, tuned_calls
    from gemmtune.integrations.torch.gate import gates


@pytest.fixture(autouse=True)
def _fresh_torch():
    if not find_spec("torch"):
        lacking("torch", "PyTorch is not installed")
    torch.manual_seed(0)
    yield
    gt.uninstall()
    gt.use()


@pytest.fixture
def recorded(cli, tmp_path):
    """What a function multiplies under `install`, as demands."""

    def record(function):
        path = tmp_path / "workload.jsonl"
        path.unlink(missing_ok=True)
        gt.install(tmp_path / "empty.db", record=path)
        function()
        gt.uninstall()
        return [
            (Problem.model_validate(line), line["calls"]) for line in cli("shapes", path, "--json").objects
        ]

    return record


@pytest.fixture
def install_for(recorded, client_with):
    """Makes all that a function multiplies tuned, and returns the number of its products."""

    def install(function):
        demands = recorded(function)
        gt.install(client_with(*(tuned(problem) for problem, _ in demands)), eager="always")
        return sum(calls for _, calls in demands)

    return install


def layer():
    return functional.linear(torch.ones(5, 12), torch.ones(7, 12))


def test_every_form_of_product_runs_its_tuned_kernel_and_gives_pytorchs_result(install_for, launched):
    products = float_products(torch, "cpu", torch.float64)
    expected = {name: product() for name, product in products.items()}
    install_for(lambda: [product() for product in products.values()])
    for done, (name, product) in enumerate(products.items(), start=1):
        assert_close(product(), expected[name], check_stride=True, msg=name)
        assert launched == [TUNED] * done, name


def test_every_form_of_grouped_product_runs_its_tuned_kernel(install_for, launched):
    products = grouped_products(torch, "cpu", torch.float32)
    expected = {name: product() for name, product in products.items()}
    assert install_for(lambda: [product() for product in products.values()]) == len(products)
    for done, (name, product) in enumerate(products.items(), start=1):
        assert_close(product(), expected[name], check_stride=True, msg=name)
        assert launched == [TUNED] * done, name


def test_the_plain_products_of_an_untuned_grouped_one_are_not_the_applications(client_with, launched):
    gt.install(client_with(tuned(Problem.linear(4, 16, 16, "f32"))))
    x, offsets = torch.randn(8, 16), torch.tensor([4, 8], dtype=torch.int32)
    for _ in range(3):
        torch._grouped_mm(x, torch.ones(2, 16, 16).mT, offsets)
    torch._grouped_mm(x.T, x, offsets)
    stats = gt.stats()
    assert (launched, stats.misses) == ([], 3)
    assert stats.untunable == {GROUPED: 1}


def test_an_untuned_grouped_product_and_the_plain_ones_within_it_are_paused(client_with):
    gt.install(client_with())
    x, weights, offsets = (
        torch.randn(8, 16),
        torch.ones(2, 16, 16).mT,
        torch.tensor([4, 8], dtype=torch.int32),
    )

    def both_are_paused():
        for _ in range(500):
            torch._grouped_mm(x, weights, offsets)
        return gt.stats().pauses >= 2

    eventually(both_are_paused)


def test_a_grouped_backward_pass_is_reached_where_it_has_rows_by_weights(install_for, launched):
    x, weights = torch.randn(8, 16, requires_grad=True), torch.randn(2, 12, 16, requires_grad=True)

    def work():
        out = torch._grouped_mm(x, weights.mT, torch.tensor([4, 8], dtype=torch.int32))
        return torch.autograd.grad(out, (x, weights), torch.ones(8, 12))

    expected = work()
    install_for(work)
    assert_close(work(), expected)
    assert (len(launched), sum(gt.stats().untunable.values())) == (2, 1)


def test_pytorch_raises_its_own_errors_for_grouped_products(client_with, launched):
    x, weights, offsets = torch.randn(8, 16), torch.randn(2, 16, 16), torch.tensor([3, 8], dtype=torch.int32)
    with gt.record() as recording:
        torch._grouped_mm(x, weights, offsets)
    calls = [
        lambda: torch._grouped_mm(x, weights, offsets.long()),
        lambda: torch._grouped_mm(x, weights, offsets[:1]),
        lambda: torch._grouped_mm(x, weights, offsets[None]),
        lambda: torch._grouped_mm(x, weights),
        lambda: torch._grouped_mm(x, weights, offsets, torch.ones(16)),
        lambda: torch._grouped_mm(x, weights, offsets, out_dtype=torch.float64),
        lambda: torch._grouped_mm(x.double(), weights.double(), offsets),
        lambda: torch._grouped_mm(x.half(), weights, offsets),
        lambda: torch._grouped_mm(torch.randn(8, 17)[:, :16], weights, offsets),
        lambda: torch._grouped_mm(torch.randn(8, 32)[:, ::2], weights, offsets),
        lambda: torch._grouped_mm(x, torch.randn(2, 16, 7), offsets),
        lambda: torch._grouped_mm(x[:, :8], weights, offsets),
    ]

    def errors():
        for call in calls:
            with pytest.raises(RuntimeError) as error:
                call()
            yield str(error.value)[:200]

    expected = list(errors())
    gt.install(client_with(tuned(recording.demands[0].problem)))
    assert list(errors()) == expected
    assert (launched, gt.stats().calls) == ([], 0)


def test_compiled_code_launches_a_grouped_product_itself(client_with, launched, monkeypatch):
    # Inductor traces only bf16, which the CPU backend lacks. So this is the call that its code makes.
    from torch._inductor.select_algorithm import extern_kernels

    x, weights, offsets = torch.randn(8, 16), torch.randn(2, 7, 16), torch.tensor([3, 8], dtype=torch.int32)
    expected = torch._grouped_mm(x, weights.mT, offsets)
    gt.install(client_with(tuned(Problem.linear(8, 16, 7, "f32", groups=2, ldd=8))))
    torch._grouped_mm(x, weights.mT, offsets)
    monkeypatch.setattr(operators, "try_tuned", at_operators := mock.Mock())
    assert_close(
        extern_kernels._grouped_mm(x, weights.mT, offsets, out_dtype=None), expected, check_stride=True
    )
    assert (launched, at_operators.call_count) == ([TUNED] * 2, 0)


def test_a_compiled_grouped_product_is_recorded(recorded):
    torch.compiler.reset()
    x, weights = torch.randn(8, 16).bfloat16(), torch.randn(2, 24, 16).bfloat16()
    compiled = torch.compile(lambda offsets: torch._grouped_mm(x, weights.mT, offsets), fullgraph=True)
    demands = recorded(lambda: [compiled(torch.tensor([3, 8], dtype=torch.int32)) for _ in range(3)])
    assert [(str(problem), calls) for problem, calls in demands] == [("bf16 TN 24x5..8x16 groups=2", 3)]


def test_fp8_and_int8_are_recorded_once_each_with_their_scales(recorded):
    products = narrow_products(torch, "cpu")
    demands = recorded(lambda: [product() for product in products.values()])
    assert {str(problem): calls for problem, calls in demands} == {
        "f8e4m3 TN 48x32x64": 2,
        "f8e4m3,f8e4m3,f32,f32 TN 48x32x64": 1,
        "f8e4m3 TN 48x32x64 scales=row,row": 3,
        "f8e4m3 TN 48x1x64 scales=row,row": 1,
        "f8e4m3 TN 48x32x64 bias scales=row,row": 2,
        "i8 TN 48x32x64": 2,
    }


def test_both_recorders_give_the_same_keys(recorded):
    products = [
        *float_products(torch, "cpu", torch.float32).values(),
        *narrow_products(torch, "cpu").values(),
        *grouped_products(torch, "cpu", torch.float32).values(),
    ]
    with gt.record() as recording:
        for product in products:
            product()
    demands = recorded(lambda: [product() for product in products])
    assert {each.problem.key: each.calls for each in recording.demands} == {p.key: n for p, n in demands}


def test_attention_layers_subclasses_and_backward_passes_are_reached(install_for, launched):
    class Subclass(torch.Tensor):
        pass

    encoder = nn.TransformerEncoderLayer(16, 2, 32, dropout=0, batch_first=True)
    x = torch.randn(2, 5, 16)

    def work():
        gradients = torch.autograd.grad(encoder.train()(x).square().sum(), list(encoder.parameters()))
        with torch.inference_mode():
            return gradients, encoder.eval()(x), x.as_subclass(Subclass) @ x[0].T

    expected = work()
    products = install_for(work)
    actual = work()
    assert_close(actual, expected, rtol=1e-4, atol=1e-4)
    assert type(actual[2]) is Subclass
    assert len(launched) == products >= 4 * 2 + 3 + 4 + 1


def test_autocast_is_recorded_in_the_type_that_runs(recorded):
    model = nn.Linear(12, 7)

    def work():
        with torch.no_grad(), torch.autocast("cpu"):
            model(torch.randn(5, 12))

    assert [str(problem) for problem, _ in recorded(work)] == ["bf16 TN 7x5x12 bias"]


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_a_compiled_training_step_is_reached_and_not_compiled_again(install_for, launched, backend):
    torch.compiler.reset()
    weight, x = torch.randn(12, 8, requires_grad=True), torch.randn(5, 12, requires_grad=True)
    compiled = torch.compile(lambda x, weight: x @ weight, backend=backend, fullgraph=True)

    def work():
        return torch.autograd.grad(compiled(x, weight), (x, weight), torch.ones(5, 8))

    assert install_for(work) == 3
    with torch._dynamo.config.patch(error_on_recompile=True):
        assert_close(work(), (torch.ones(5, 8) @ weight.T, x.T @ torch.ones(5, 8)))
    assert len(launched) >= 3


def test_compiled_code_skips_the_dispatcher_unless_something_watches_it(install_for, launched, monkeypatch):
    torch.compiler.reset()
    compiled = torch.compile(lambda x, weight, bias: torch.addmm(bias, x, weight) @ weight.T, dynamic=True)
    x, weight, bias = torch.randn(5, 12), torch.randn(12, 8), torch.randn(8)
    expected = torch.addmm(bias, x, weight) @ weight.T
    assert install_for(lambda: compiled(x, weight, bias)) == 2
    at_operators = mock.Mock(wraps=operators.try_tuned)
    monkeypatch.setattr(operators, "try_tuned", at_operators)

    assert_close(compiled(x, weight, bias), expected)
    assert (len(launched), at_operators.call_count) == (2, 0)
    assert_close(compiled(x[:3], weight, bias), expected[:3])
    assert (gt.stats().tuned, gt.stats().misses) == (2, 2)
    with torch.profiler.profile() as profile:
        compiled(x, weight, bias)
    assert {"aten::addmm", "aten::mm"} <= {event.name for event in profile.events()}
    with gates.suspended():
        compiled(x, weight, bias)
    with torch.library._scoped_library("aten", "IMPL") as library:
        for name in ("mm.out", "addmm.out"):
            library.impl(name, lambda *_, out, **__: out.zero_(), "CPU")
        assert not compiled(x, weight, bias).any()
    gt.uninstall()
    compiled(x, weight, bias)
    assert len(launched) == 4


def test_a_profiler_does_not_change_the_kernels_of_pinned_compiled_code(client_with, launched):
    torch.compiler.reset()
    compiled = torch.compile(lambda x, weight: x @ weight.T @ weight)  # only the first is tuned
    x, weight = torch.randn(5, 12), torch.randn(7, 12)
    gt.install(client_with(tuned()))
    compiled(x, weight)
    gates.reset("auto", is_pinned=True)
    for _ in range(1500):
        compiled(x, weight)
    with torch.profiler.profile():
        compiled(x, weight)
    assert (len(launched), gt.stats().misses) == (1502, 1502)


def test_compiled_products_with_a_large_gain_stay_tuned_when_the_others_pause(client_with, launched):
    torch.compiler.reset()
    compiled = torch.compile(lambda x, weight: x @ weight.T, dynamic=True)
    x, weight = torch.randn(50, 12), torch.randn(7, 12)
    gt.install(client_with(tuned(), tuned(LAYER.with_n(50), time_us=5000, default_time_us=6000)))
    for _ in range(2):
        compiled(x, weight)
    # One pause is the compiled code's, and the other the operator's.
    eventually(lambda: compiled(x[:5], weight) is None or gt.stats().pauses >= 2, poll_s=0)
    launched.clear()
    compiled(x[:5], weight)
    assert not launched
    compiled(x, weight)
    assert launched == [TUNED]


def test_the_compiler_does_not_trace_our_code_at_a_graph_break(client_with, launched):
    def frames_compiled():
        torch.compiler.reset()
        torch._dynamo.utils.counters.clear()
        untraced = torch.compiler.disable(layer, recursive=False)
        torch.compile(lambda x: untraced() + x, backend="eager")(torch.ones(7))
        return torch._dynamo.utils.counters["frames"]["total"]

    expected = frames_compiled()
    gt.install(client_with(tuned()))
    assert (frames_compiled(), launched) == (expected, [TUNED])


def test_the_unusual_goes_to_pytorch_and_is_counted_by_kind(client_with, launched):
    x, weight = torch.randn(5, 12), torch.randn(7, 12)
    calls = [
        lambda: x.to_sparse() @ weight.T,
        lambda: torch.sparse.mm(x.to_sparse(), weight.T.to_sparse()),
        lambda: x.long() @ weight.T.long(),
        lambda: x.cfloat() @ weight.T.cfloat().conj(),
        lambda: x[:0] @ weight.T,
        lambda: weight @ x[0],
        lambda: torch.mm(x, weight.T, out=torch.empty(0)),
        lambda: torch.mm(x, weight.T, out=torch.empty(7, 5).T),
        lambda: functional.conv1d(x[None], weight[:, :5, None]),
        lambda: functional.scaled_dot_product_attention(*[x[None, None]] * 3),
        lambda: x.to("meta") @ weight.T.to("meta"),
    ]
    expected = [call() for call in calls]
    gt.install(client_with(tuned()))
    assert_close([call() for call in calls], expected, rtol=0, atol=0)
    assert not launched
    assert gt.stats().untunable.keys() == {
        "products of SparseCPU tensors",
        "mm of int64 and int64",
        "mm of complex64 and complex64",
        "empty products",
        "matrix-vector products",
        "an `out` that has yet to get the result's size",
        "an `out` that is not row-major",
        "convolutions",
        "fused attention",
    }


def test_the_recorder_lists_what_it_cannot_look_into():
    encoder = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
    x = torch.randn(8, 16)
    with torch.no_grad(), gt.record() as recording:
        encoder(torch.randn(2, 5, 16))
        torch._grouped_mm(x, x.T, torch.tensor([4, 16], dtype=torch.int32))
    assert [kind.split()[0] for kind in recording.skipped] == ["fused", "grouped"]


def test_pytorch_raises_its_own_errors_and_those_calls_do_not_count(client_with, launched):
    x, weight = torch.randn(5, 12), torch.randn(7, 12)
    (freed := weight.clone()).untyped_storage().resize_(0)
    (freed_bias := torch.randn(7)).untyped_storage().resize_(0)
    calls = [
        lambda: x @ torch.randn(11, 7),
        lambda: x @ freed.T,
        lambda: torch.addmm(freed_bias, x, weight.T),
        lambda: torch.addmm(torch.randn(7), x, weight.T, alpha=1e300),
        lambda: x @ weight.T.double(),
        lambda: torch.addmm(torch.randn(6), x, weight.T),
        lambda: torch.addmm(torch.randn(7).double(), x, weight.T),
        lambda: torch.randn(7).addmm_(x, weight.T),
        lambda: torch.mm(x, weight.T, out=torch.empty(5, 7).double()),
        lambda: torch.bmm(x[None], weight.T.expand(2, 12, 7)),
        lambda: torch.mm(x, weight.T, out_dtype=torch.float32),
    ]

    def errors():
        for call in calls:
            with pytest.raises(RuntimeError) as error:
                call()
            yield error.type, str(error.value)[:200]

    expected = list(errors())
    gt.install(client_with(tuned(), tuned(LAYER.replace(epilogue="bias"))))
    assert list(errors()) == expected
    assert (launched, gt.stats().calls) == ([], 0)


def test_an_output_that_overlaps_an_input_is_left_to_pytorch(install_for, launched):
    memory = torch.randn(3, 8, 8)
    install_for(lambda: torch.mm(memory[0], memory[1], out=memory[2]))
    torch.mm(memory[0], memory[1], out=memory[2])
    torch.mm(memory[0], memory[1], out=memory.view(24, 8)[12:20])
    assert (launched, gt.stats().rejections) == ([TUNED], {"overlap": 1})


@pytest.mark.parametrize(
    ("changes", "runs"),
    [
        ({}, [TUNED]),
        ({"name": DEFAULT, "is_default": True}, []),
        ({"pytorch": Baseline(version="2", time_us=39, is_beaten=False)}, []),
        (
            {
                "name": DEFAULT,
                "is_default": True,
                "pytorch": Baseline(version="2", time_us=60, is_beaten=True),
            },
            [DEFAULT],
        ),
    ],
)
def test_a_kernel_runs_only_if_it_beat_what_pytorch_would_run(client_with, launched, changes, runs):
    gt.install(client := client_with(tuned(**changes)))
    layer()
    stats = client.stats()
    assert launched == runs
    assert (stats.hits, stats.tuned, stats.kept_default) == (1, len(runs), 1 - len(runs))


def test_pytorchs_settings_and_other_libraries_overrides_hold(client_with, launched, monkeypatch):
    lossy = tuned().solution.model_copy(update={"lossy_reduction": True})
    monkeypatch.setattr(plan, "Solution", lambda name: lossy)
    gt.install(client_with(tuned()))
    with monkeypatch.context() as patch:
        patch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: True)
        layer()
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("mm", lambda a, b: a.new_zeros(5, 7), "CPU")
        assert not layer().any()
    layer()
    assert (launched, gt.stats().rejections) == ([TUNED], {"lossy_reduction": 1, "overridden": 1})


def test_on_rocm_nothing_is_opened_while_another_thread_captures(client_with, launched, monkeypatch):
    gt.install(client_with(tuned()))
    with monkeypatch.context() as patch:
        patch.setattr(torch.version, "hip", "7.2")
        patch.setattr(captures, "graphs_in_capture", [1])
        layer()
    assert (launched, gt.stats().rejections) == ([], {"no_workspace": 1})
    layer()
    assert launched == [TUNED]


def test_a_failed_launch_goes_to_pytorch(client_with, tuned_launch_fails):
    gt.install(client_with(tuned()))
    assert_close(layer(), torch.full((5, 7), 12.0))
    assert gt.stats().rejections == {"launch_failed": 1}


def test_a_fault_of_ours_is_reported_once_and_the_program_runs_on(client_with, monkeypatch, caplog):
    gt.install(client_with(tuned()))
    monkeypatch.setattr(tuned_calls, "_launch", lambda *_: 1 / 0)
    monkeypatch.setattr(tuned_calls, "_failures", set())
    assert_close([layer(), layer()], [torch.full((5, 7), 12.0)] * 2)
    assert [record.exc_info[0] for record in caplog.records] == [ZeroDivisionError]


def test_what_a_signal_handler_raises_reaches_the_program(install_for, monkeypatch):
    def time_out(*_):
        raise TimeoutError

    total, ones, run = torch.zeros(4, 4), torch.ones(4, 4), plan.CpuPlan.run
    install_for(lambda: total.clone().addmm_(ones, ones))
    monkeypatch.setattr(plan.CpuPlan, "run", lambda *a: (run(*a), signal.raise_signal(signal.SIGUSR1)))
    before = signal.signal(signal.SIGUSR1, partial(time_out))
    try:
        with pytest.raises(TimeoutError):
            total.addmm_(ones, ones)
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert total[0, 0] == 4


@pytest.mark.parametrize("function", ["fstat", "pwrite"])
def test_a_timeout_during_the_recording_of_a_call_reaches_the_program(tmp_path, monkeypatch, function):
    def time_out(*_):
        raise TimeoutError

    gt.install(tmp_path / "empty.db", record=tmp_path / "workload.jsonl")
    layer()
    before = signal.signal(signal.SIGUSR1, time_out)
    try:
        with monkeypatch.context() as patch, pytest.raises(TimeoutError):  # noqa: PT012
            patch.setattr(os, function, lambda *_: signal.raise_signal(signal.SIGUSR1))
            layer()
    finally:
        signal.signal(signal.SIGUSR1, before)


def test_a_process_that_cannot_write_its_counts_is_tuned_all_the_same(
    client_with, launched, monkeypatch, tmp_path, caplog
):
    monkeypatch.setenv("GEMMTUNE_OUTCOMES_FILE", str(tmp_path / "on another machine" / "outcomes"))
    monkeypatch.setenv("GEMMTUNE_EAGER", "ALWAYS")
    gt.install(client_with(tuned()))
    layer()
    assert (launched, "left out of the summary" in caplog.text) == ([TUNED], True)


def test_an_override_of_any_operator_holds(client_with, launched):
    gt.install(client_with(tuned(LAYER.replace(epilogue="bias"))))
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("addmm", lambda *_, **__: torch.zeros(5, 7), "CPU")
        assert not functional.linear(torch.ones(5, 12), torch.ones(7, 12), torch.ones(7)).any()
    assert gt.stats().rejections == {"overridden": 1}


def test_tracing_counts_as_no_product(client_with):
    gt.install(client_with())
    with torch._subclasses.FakeTensorMode():
        nn.Conv1d(2, 3, 2)(torch.randn(1, 2, 5)) @ torch.randn(4, 6)
    assert gt.stats().calls == 0


def test_an_enabled_model_is_counted_once_and_uninstalling_leaves_it_tuned(client_with, launched):
    model, x = gt.enable(nn.Linear(12, 7, bias=False), client_with(tuned())), torch.randn(5, 12)
    gt.install()
    model(x), model(x[:4])
    assert (gt.stats().tuned, gt.stats().misses) == (1, 1)
    gt.uninstall()
    model(x), layer()
    assert launched == [TUNED] * 2


def multiply_often(times):
    tiny = torch.ones(4, 4)
    assert all((tiny @ tiny)[0, 0] == 4 for _ in range(times))


def multiply_until_a_pause():
    eventually(lambda: multiply_often(16) or gt.stats().pauses, poll_s=0)


def test_an_operator_that_gains_nothing_is_left_alone_until_a_capture_begins(client_with, launched):
    gt.install(client_with(tuned(), tuned(LAYER.replace(epilogue="bias"))))
    multiply_until_a_pause()
    seen = gt.stats().calls
    layer()
    assert (launched, gt.stats().calls, gt.stats().pauses) == ([], seen, 1)
    functional.linear(torch.ones(5, 12), torch.ones(7, 12), torch.ones(7))  # another operator
    gates.begin_capture(graph := object())
    layer()
    gates.end_capture(graph)
    assert (launched, gt.stats().rejections) == (
        [TUNED],
        {"eager": 1},
    )  # on the CPU no call is a captured one


def test_work_during_a_suspension_does_not_shorten_a_pause(monkeypatch):
    now_s = time.process_time()
    monkeypatch.setattr(time, "process_time", lambda: now_s)
    before_s = gates.worked_s()
    with gates.suspended():
        now_s += 5
        assert gates.worked_s() == before_s
    now_s += 1
    assert gates.worked_s() == pytest.approx(before_s + 1)


def test_threads_meet_before_an_operator_is_switched_off(client_with, monkeypatch):
    monkeypatch.setattr(meeting, "_WAIT_S", 30)
    gt.install(client_with())
    waiting, note_pause = [], gates.on_pause

    def on_pause():
        stacks = [traceback.extract_stack(frame) for frame in sys._current_frames().values()]
        waiting.append(sum(any(entry.name == "attend" for entry in stack) for stack in stacks))
        note_pause()

    monkeypatch.setattr(gates, "on_pause", on_pause)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: multiply_until_a_pause(), range(3)))
    assert waiting[0] > 1


def test_no_operator_is_switched_off_under_a_thread_that_is_still_on_its_way(client_with):
    packing, may_go_on = threading.Event(), threading.Event()

    def pack(x):
        packing.set()
        while not may_go_on.is_set():
            time.sleep(0.001)
        return x

    def train():
        with torch.autograd.graph.saved_tensors_hooks(pack, lambda x: x):
            return torch.ones(2, 2, requires_grad=True) @ torch.ones(2, 2)

    gt.install(client_with())
    with ThreadPoolExecutor(1) as pool, mock.patch.object(meeting, "WATCH_S", 1e9):
        trained = pool.submit(train)
        packing.wait()
        multiply_often(3000)
        may_go_on.set()
        assert trained.result()[0, 0] == 2


def test_a_thread_that_stays_in_one_function_and_never_calls_is_harmless_after_a_while():
    def is_harmless(now_s, last_call_s=0):
        return bystanders.are_harmless(others, {me: last_call_s}, now_s)

    bystanders, me = meeting.Bystanders(), threading.get_ident()
    others = sys._current_frames().keys() - {me}
    assert [is_harmless(10), is_harmless(11), is_harmless(12, last_call_s=11.5)] == [False, True, False]


def test_checkpointed_layers_keep_their_kernels(client_with, launched):
    from torch.utils.checkpoint import checkpoint

    gt.install(client_with(tuned(time_us=1, default_time_us=1.1)))
    for _ in range(2000):
        checkpoint(layer, use_reentrant=False, preserve_rng_state=False)
    assert (len(launched), gt.stats().pauses) == (2000, 0)


def test_a_step_is_compared_with_and_without_tuning(client_with, launched, monkeypatch):
    from gemmtune.integrations.torch import comparison

    monkeypatch.setattr(comparison, "_WARM_UP_S", 0)
    monkeypatch.setattr(comparison, "_SAMPLE_S", 0)
    run = plan.CpuPlan.run
    # A "tuned" kernel that is slow and that multiplies by 1.5.
    monkeypatch.setattr(plan.CpuPlan, "run", lambda *a: (a[0].set_scalars(1.5, 0), run(*a)))
    monkeypatch.setattr(comparison, "_time_s", lambda step, repeats: 2.0 if layer().max() > 15 else 1.0)
    output = make_dataclass("Output", ["logits"])
    result = gt.compare(
        lambda: {"out": output(functional.dropout(layer()).to_sparse())}, client_with(tuned()), pairs=8
    )
    assert (result.outcome, result.ratio, result.tuned_calls) == ("slower", pytest.approx(0.5), 1)
    assert (result.difference, result.untuned_difference) == (pytest.approx(0.5), 0)
    assert str(result).startswith("Slower with tuning: 0.500x")
    assert not gates.is_installed


@pytest.mark.parametrize(
    ("a", "b", "products"),
    [((6, 16), (4, 16, 8), 1), ((4, 6, 16), (16, 8), 1), ((6, 16), (16, 8), 1), ((4, 6, 16), (4, 16, 8), 4)],
)
def test_the_groups_of_a_grouped_product_divide_its_work_unless_both_factors_have_them(a, b, products):
    from gemmtune.integrations.torch.calls import NoProblem
    from gemmtune.integrations.torch.signatures import READERS

    with pytest.raises(NoProblem, match="grouped") as refused:
        READERS["_grouped_mm"](torch.empty(a), torch.empty(b), None)
    assert refused.value.flops == products * 2 * 6 * 16 * 8
