"""Which calls of PyTorch's GPU operators with block scales or fp8 groups are problems. No GPU is needed."""

from importlib.util import find_spec

import pytest

from gemmtune import Problem
from tests.support import lacking

if find_spec("torch"):
    import torch

    from gemmtune.integrations.torch.calls import Layout, NoProblem
    from gemmtune.integrations.torch.products import describe
    from gemmtune.integrations.torch.signatures import READERS

ROW, BLOCK, BLOCK_2D, MX = [1], [4], [5], [3]  # torch.nn.functional.ScalingType


@pytest.fixture(autouse=True)
def _torch():
    if not find_spec("torch"):
        lacking("torch", "PyTorch is not installed")


def problem_of(operator, *args, device="cuda", **kwargs):
    arithmetic, *tensors = READERS[operator](*args, **kwargs)
    layouts = (each and each._replace(device=torch.device(device)) for each in map(Layout.of, tensors))
    return describe(arithmetic, *layouts).problem


def fp8(*shape):
    return torch.empty(shape, dtype=torch.float8_e4m3fn)


def table(*shape):
    """Its first axis is contiguous."""
    return torch.empty(shape[::-1]).T


def by_shapes(scale_a, scale_b, tokens=8, k=512, out=384, a=None, b=None, **options):
    a, b = fp8(tokens, k) if a is None else a, fp8(out, k).T if b is None else b
    return problem_of("_scaled_mm", a, b, scale_a, scale_b, **{"out_dtype": torch.bfloat16, **options})


def by_recipe(scale_a, scale_b, recipes=(BLOCK, BLOCK_2D), k=512, out=384):
    scalings = ([scale_a], recipes[0], [], [scale_b], recipes[1], [])
    return problem_of("_scaled_mm_v2", fp8(8, k), fp8(out, k).T, *scalings, None, torch.bfloat16)


def usual(**options):
    return by_shapes(table(options.get("tokens", 8), 4), table(4, 3), **options)


@pytest.mark.parametrize(
    ("call", "sizes", "modes"),
    [
        (usual, (8, 512, 384), ("block2d", "block")),
        (lambda: by_shapes(table(8, 4), table(384, 4).T), (8, 512, 384), ("block", "block")),
        (lambda: by_shapes(table(4, 1).T, table(384, 4).T), (8, 512, 384), ("block", "block2d")),
        (
            lambda: by_shapes(table(8, 18), table(18, 1), k=2304, out=128),
            (8, 2304, 128),
            ("block2d", "block"),
        ),
        (lambda: by_shapes(table(8, 1), table(1, 1), k=128, out=64), (8, 128, 64), ("block2d", "block")),
        (lambda: by_shapes(table(8, 1), table(1, 64), k=128, out=64), (8, 128, 64), ("row", "row")),
        (lambda: by_recipe(table(8, 4), table(4, 3)), (8, 512, 384), ("block2d", "block")),
        (lambda: by_recipe(table(8, 18), table(20, 3), k=2304), (8, 2304, 384), ("block2d", "block")),
        (lambda: by_recipe(table(8, 1), table(4, 3), k=128), (8, 128, 384), ("block2d", "block")),
        (lambda: by_recipe(table(8, 4), table(384, 4), (BLOCK, BLOCK)), (8, 512, 384), ("block", "block")),
        (
            lambda: by_recipe(table(4, 1), table(384, 4), (BLOCK_2D, BLOCK)),
            (8, 512, 384),
            ("block", "block2d"),
        ),
    ],
)
def test_block_scales_get_the_key_of_the_layer(call, sizes, modes):
    assert call().key == Problem.linear(*sizes, "f8e4m3", scale_a=modes[0], scale_b=modes[1]).key


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda: by_shapes(table(8, 18), table(18, 3), k=2304), "need padding"),
        (lambda: by_shapes(table(8, 18), table(20, 3)[:18], k=2304), "need padding"),
        (lambda: by_shapes(table(8, 1), table(1, 3), k=128), "need padding"),
        (lambda: by_shapes(table(8, 18), table(20, 3), k=2304), "another size"),
        (lambda: by_shapes(torch.empty(8, 4), table(4, 3)), "not laid out"),
        (lambda: by_shapes(table(8, 4), torch.empty(4, 3)), "not laid out"),
        (lambda: by_shapes(table(12, 4)[:8], table(4, 3)), "not laid out"),
        (lambda: by_shapes(table(4, 1).T, table(4, 3)), "another size"),
        (lambda: by_shapes(table(8, 4).half(), table(4, 3)), "another size, type"),
        (lambda: by_shapes(torch.empty(33)[1:].view(4, 8).T, table(4, 3)), "not aligned"),
        (lambda: by_recipe(table(8, 18), table(18, 3), k=2304), "not laid out"),
        (lambda: by_recipe(table(8, 18), table(20, 3)[:18], k=2304), "not laid out"),
        (lambda: by_recipe(table(8, 4), table(384, 4).T, (BLOCK, BLOCK)), "not laid out"),
        (lambda: by_recipe(table(4, 1), table(4, 3), (BLOCK_2D, BLOCK_2D)), "another size"),
        (lambda: by_recipe(table(8, 1), table(4, 3), (ROW, BLOCK_2D)), "another size"),
        (lambda: by_recipe(table(8, 16), table(384, 16), (MX, MX)), "another size"),
        (lambda: usual(tokens=1), "no multiple of 4"),
        (lambda: usual(tokens=6), "no multiple of 4"),
        (lambda: usual(use_fast_accum=True), "fast accumulation"),
        (lambda: usual(device="cpu"), "only on NVIDIA"),
        (lambda: usual(b=fp8(512, 384)), "unusual strides"),
        (lambda: usual(a=fp8(8, 520)[:, :512]), "unusual strides"),
        (lambda: usual(a=fp8(8, 528)[:, 8:520]), "unusual strides"),
        (lambda: usual(out_dtype=None), "unusual strides or types"),
    ],
)
def test_block_scales_that_pytorch_refuses_or_misreads_are_left_to_it(call, reason):
    with pytest.raises(NoProblem, match=reason):
        call()


def test_on_rocm_block_scales_are_left_to_pytorch(monkeypatch):
    monkeypatch.setattr(torch.version, "hip", "7.2")
    with pytest.raises(NoProblem, match="only on NVIDIA"):
        usual()


def experts(recipe=None, groups=4, **changes):
    given = {"a": fp8(24, 64), "b": fp8(groups, 32, 64).mT, "offs": torch.empty(groups, dtype=torch.int32)}
    given |= {"scale_a": torch.empty(24), "scale_b": torch.empty(groups, 32), **changes}
    if recipe is None:
        return problem_of("_scaled_grouped_mm", **given)
    a, b, scale_a, scale_b = map(given.pop, ("a", "b", "scale_a", "scale_b"))
    return problem_of("_scaled_grouped_mm_v2", a, b, [scale_a], recipe, [], [scale_b], recipe, [], **given)


@pytest.mark.parametrize("recipe", [None, ROW])
def test_fp8_experts_get_the_key_of_the_layer(recipe):
    assert (
        experts(recipe).key
        == Problem.linear(20, 64, 32, "f8e4m3", groups=4, scale_a="row", scale_b="row").key
    )


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda: experts(b=fp8(4, 64, 32)), "unusual sizes, strides"),
        (lambda: experts(b=fp8(4, 24, 64).mT, scale_b=torch.empty(4, 24)), "unusual sizes"),
        (lambda: experts(a=fp8(24, 64).view(torch.float8_e5m2)), "or types"),
        (lambda: experts(out_dtype=torch.float16), "or types"),
        (lambda: experts(device="cpu"), "or types"),
        (lambda: experts(a=fp8(24, 80)[:, 8:72]), "not aligned"),
        (lambda: experts(a=fp8(64, 32).T[:24]), "rows are not contiguous"),
        (lambda: experts(scale_a=torch.empty(24, 1)), "not one contiguous row"),
        (lambda: experts(scale_b=torch.empty(4, 64)[:, :32]), "not one contiguous row"),
        (lambda: experts(offs=torch.empty(8, dtype=torch.int32)[::2]), "offsets"),
        (lambda: experts(groups=1024), "more than 1023"),
        (lambda: experts(bias=torch.empty(32)), "unusual arguments"),
        (lambda: experts(BLOCK), "unusual arguments"),
        (lambda: experts(MX), "another size"),
    ],
)
def test_fp8_experts_that_pytorch_refuses_are_left_to_it(call, reason):
    with pytest.raises(NoProblem, match=reason):
        call()


@pytest.mark.parametrize(("hip", "ldd"), [(None, 40), ("7.2", 37)])
def test_a_grouped_output_is_padded_except_on_rocm(monkeypatch, hip, ldd):
    monkeypatch.setattr(torch.version, "hip", hip)
    x, weights = torch.empty(8, 64).bfloat16(), torch.empty(2, 37, 64).bfloat16()
    assert problem_of("_grouped_mm", x, weights.mT, torch.empty(2, dtype=torch.int32)).ldd == ldd
