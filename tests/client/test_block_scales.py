"""Block scales through the Client: a call's modes, what is refused, and the numbers on the fake H100."""

from importlib.util import find_spec

import ml_dtypes
import numpy as np
import pytest

from gemmtune import Client, Problem
from gemmtune.client import BadOperand
from gemmtune.client import client as client_module
from tests.support import lacking
from tests.support.torch_layers import Layer
from tests.support.tuned_gpu import assert_near


def block_scaled(tokens, k, out, weight_mode="block2d", **more):
    return Problem.linear(tokens, k, out, "f8e4m3", scale_a=weight_mode, scale_b="block", **more)


def fp8(*shape):
    return np.zeros(shape, ml_dtypes.float8_e4m3fn)


def ones(*shape):
    return np.ones(shape, "float32")


@pytest.fixture
def problem_of(client_with, monkeypatch):
    """What a call would launch. The CPU backend has no scales."""
    launched = []
    monkeypatch.setattr(client_module, "launch", lambda _, __, gemm, ___: launched.append(gemm.problem))

    def call(method, *arrays, **options):
        getattr(client_with(), method)(*arrays, **options)
        return launched.pop()

    return call


def linear(problem_of, sizes, scale_x, scale_weight, groups=()):
    tokens, k, out = sizes
    offsets = np.zeros(groups, "int32") if groups else None
    scales = {"scale_x": scale_x, "scale_weight": scale_weight}
    return problem_of("linear", fp8(tokens, k), fp8(*groups, out, k), offsets=offsets, **scales)


@pytest.mark.parametrize(
    ("sizes", "scale_x", "scale_weight", "modes"),
    [
        ((8, 512, 384), ones(4, 8).T, ones(3, 4), "block2d,block"),
        ((8, 2304, 300), ones(18, 8).T, ones(3, 20), "block2d,block"),
        ((8, 2304, 300), ones(18, 8).T, ones(3, 20)[:, :18], "block2d,block"),
        ((8, 512, 384), ones(4, 8).T, ones(4, 384).T, "block,block"),
        ((8, 512, 384), ones(1, 4), ones(4, 384).T, "block,block2d"),
        ((1, 512, 384), ones(1, 4), ones(3, 4), "block2d,block"),
        ((1, 512, 384), ones(1, 4), ones(4, 384).T, "block,block"),
        ((8, 2304, 64), ones(18, 8).T, ones(1, 18), "block2d,block"),
        ((8, 2048, 16), ones(16, 8).T, ones(1, 16), "block2d,block"),  # the weight's could be row scales
        ((8, 2048, 16), ones(8, 1), ones(1, 16), "row,row"),
        ((8, 128, 384), ones(8, 1), ones(3, 4)[:, :1], "block2d,block"),
        ((8, 100, 64), ones(8, 1), ones(1, 1), "block2d,block"),  # no library takes a scalar beside rows
        ((8, 128, 64), ones(8, 1), ones(64, 1), "row,row"),
        ((1, 512, 64), ones(1, 1), ones(64), "row,row"),
        ((1, 128, 64), ones(1, 1), ones(1, 1), "scalar,scalar"),
        ((0, 512, 384), ones(0, 4), ones(3, 4), "block2d,block"),
        ((8, 0, 384), ones(8, 0), ones(3, 0), "block2d,block"),
    ],
)
def test_the_tables_shapes_tell_the_modes(problem_of, sizes, scale_x, scale_weight, modes):
    problem = linear(problem_of, sizes, scale_x, scale_weight)
    assert f"{problem.scale_a},{problem.scale_b}" == modes
    tokens, k, out = sizes
    by_matmul = problem_of("matmul", fp8(tokens, k), fp8(out, k).T, scale_a=scale_x, scale_b=scale_weight.T)
    assert by_matmul.key == problem.key


@pytest.mark.parametrize(
    ("scale_x", "scale_weight", "modes"),
    [
        (ones(1), ones(3), ("scalar", "scalar")),
        (ones(8), ones(3, 300), ("row", "row")),
        (ones(8, 1), ones(3, 300, 1), ("row", "row")),
        (ones(5, 8).T, ones(3, 3, 8), ("block2d", "block")),
        (ones(5, 8).T, ones(3, 5, 300).transpose(0, 2, 1), ("block", "block")),
    ],
)
def test_each_group_has_its_own_table(problem_of, scale_x, scale_weight, modes):
    wanted = Problem.linear(8, 640, 300, "f8e4m3", groups=3, scale_a=modes[0], scale_b=modes[1])
    assert linear(problem_of, (8, 640, 300), scale_x, scale_weight, groups=(3,)).key == wanted.key


def test_the_scales_of_a_batch_of_tokens_are_merged_like_the_tokens(problem_of):
    scales = {"scale_x": ones(4, 2, 6).transpose(1, 2, 0), "scale_weight": ones(3, 4)}
    assert problem_of("linear", fp8(2, 6, 512), fp8(384, 512), **scales).key == block_scaled(12, 512, 384).key


@pytest.mark.parametrize(
    ("scale_x", "scale_weight", "groups", "message"),
    [
        (ones(18, 8).T, ones(3, 18), (), r"scale_weight: .* \(3, 18\) \(or padded, \(3, 20\)\) .* \(20, 1\)"),
        (ones(18, 8).T, ones(20, 3).T, (), r"scale_weight: 128x128 .* strides \(20, 1\), but"),
        (ones(8, 18), ones(3, 20), (), r"scale_x: 1x128 .* \(8, 18\) with the strides \(1, 8\), but"),
        (ones(18, 12).T[:8], ones(3, 20), (), r"scale_x: .* strides \(1, 12\)"),
        (
            ones(18, 8).T,
            ones(2, 20),
            (),
            r"scale_weight: must be 300 .* or 128x128 scales of the shape \(3, 18\)",
        ),
        (ones(18, 8).T, ones(300), (), "scale_weight: the other factor has block scales"),
        (None, ones(3, 20), (), "scale_x: the other factor has block scales"),
        (ones(18, 8).T, ones(3, 20).astype("f2"), (), "scale_weight: holds f16"),
        (ones(18, 8).T, ones(61)[1:].reshape(3, 20), (), "scale_weight: .* aligned to 16 bytes"),
        (ones(18, 8).T, ones(3, 20), (2,), r"for each of the 2 groups, .* \(2, 3, 18\)"),
        (ones(18, 8).T, ones(2, 4, 20)[:, :3], (2,), r"strides \(60, 20, 1\), but"),
        (ones(1, 20), ones(2, 3, 20), (2,), "must be block in a grouped problem"),
        (ones(1), ones(1), (2,), "for each of the 2 groups"),
        (ones(8), ones(300, 2).T, (2,), "for each of the 2 groups"),
    ],
)
def test_a_table_that_lies_otherwise_is_refused_with_the_right_layout(
    problem_of, scale_x, scale_weight, groups, message
):
    with pytest.raises(BadOperand, match=message):
        linear(problem_of, (8, 2304, 300), scale_x, scale_weight, groups)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"scale_a": ones(54)}, r"scale_a: holds 216 bytes, .* 240: the shape \(3, 20\)"),
        ({"scale_a": ones(3, 18)}, r"scale_a: .* strides \(20, 1\), but"),
        ({"scale_b": ones(143)}, "scale_b: holds 572 bytes"),
        ({"scale_b": ones(8, 18)}, r"scale_b: .* strides \(1, 8\), but"),
        ({"scale_b": ones(18, 8).astype("f8")}, "scale_b: holds f64"),
        ({"scale_b": 0x1004}, "scale_b: .* aligned"),
    ],
)
def test_run_refuses_a_table_that_is_too_short_or_plainly_in_another_order(problem_of, changes, message):
    problem, tables = block_scaled(8, 2304, 300), {"scale_a": ones(60), "scale_b": ones(18, 8)}
    operands = (problem, fp8(300, 2304), fp8(8, 2304), np.zeros((8, 300), ml_dtypes.bfloat16))
    assert problem_of("run", *operands, **tables) == problem
    with pytest.raises(BadOperand, match=message):
        problem_of("run", *operands, **tables | changes)


def test_run_refuses_a_square_table_in_another_order(problem_of):
    operands = (block_scaled(4, 512, 128), fp8(128, 512), fp8(4, 512), np.zeros((4, 128), ml_dtypes.bfloat16))
    assert problem_of("run", *operands, scale_a=ones(4), scale_b=ones(4, 4).T) == operands[0]
    with pytest.raises(BadOperand, match=r"scale_b: .* strides \(1, 4\), but"):
        problem_of("run", *operands, scale_a=ones(4), scale_b=ones(4, 4))


def check_on_the_fake(path):
    import torch

    sizes = [(8, 2304, 304), (4, 128, 304), (8, 96, 64), (8, 2048, 16)]
    problems = [*(block_scaled(*each) for each in sizes), block_scaled(8, 640, 48, "block")]
    with Client(path, device="cuda:0", timeout_s=60) as client:
        for problem in problems:
            layer = Layer(torch, problem, "cpu")
            unpadded = layer.scale_weight[:, : layer.scale_x.shape[1]]
            by_run = torch.empty(problem.n, problem.m, dtype=torch.bfloat16)
            client.run(
                problem, layer.weight, layer.x, by_run, scale_a=layer.scale_weight, scale_b=layer.scale_x
            )
            by_matmul = client.matmul(layer.x, layer.weight.T, scale_a=layer.scale_x, scale_b=unpadded.T)
            for out in (client.linear(layer.x, layer.weight, **layer.scales), by_matmul, by_run):
                assert_near(out, layer.expected())
        empty, bias = Layer(torch, block_scaled(8, 0, 304), "cpu"), torch.randn(304).bfloat16()
        assert torch.equal(client.linear(empty.x, empty.weight, bias, **empty.scales), bias.expand(8, 304))


def test_the_library_reads_each_block_its_own_scale(fake_h100, tmp_path):
    if not find_spec("torch"):
        lacking("torch", "PyTorch is not installed")
    with fake_h100.process() as call:
        call(check_on_the_fake, tmp_path / "empty.db")
