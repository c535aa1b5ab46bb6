"""Triton's real compiler, with no GPU: for each architecture, and through the folder that processes share."""

import fcntl
import re
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, wait
from multiprocessing import get_context
from unittest.mock import Mock

import pytest
from more_itertools import partition
from tenacity import stop_after_attempt

from gemmtune.errors import Unfit
from gemmtune.model import Problem
from gemmtune.tuner.backends.cublaslt import copy_kernel
from gemmtune.tuner.backends.loading import package_folder
from gemmtune.tuner.generated import binaries as binaries_module
from gemmtune.tuner.generated import compiler_pool, parameters, proposals, tilings
from gemmtune.tuner.generated.architectures import Architecture
from gemmtune.tuner.generated.binaries import Binaries
from gemmtune.tuner.generated.binary import Binary
from gemmtune.tuner.generated.estimate import Gpu
from gemmtune.tuner.generated.variant import Form, Tiling, Variant

H100, MI300X = Architecture.of("sm_90"), Architecture.of("gfx942:sramecc+:xnack-")
ROUTER = Problem.linear(20, 4096, 64, "bf16", bias=True)
HEAD = Problem(m=20_001, n=100, k=515, dtype="f16", beta=1, epilogue="gelu")
VARIANT = Variant(Tiling(m=16, n=16, k=64, split=3, stages=2), Form.of(ROUTER), "3.6.0-0123abcd")


@pytest.fixture(scope="module")
def compile_elsewhere(triton):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        yield lambda *arguments: pool.submit(_compile, *arguments).result()


def _compile(variant, architecture):
    from gemmtune.tuner.generated import compiler

    compiled = compiler.compile_variant(variant, architecture)
    return compiler.binary_of(compiled, variant), compiled.asm.get("amdgcn") or compiled.asm["ptx"]


def first_proposal(problem, architecture, **wanted):
    form, gpu = Form.of(problem), Gpu(architecture, 132 if architecture.platform == "cuda" else 304)
    proposed = proposals.promising(problem, form, gpu, [], exhaustive=False)
    return Variant(next(each for each in proposed if wanted.items() <= dict(each).items()), form, "")


@pytest.mark.parametrize("arch", ["gfx942", "gfx950", "sm_80", "sm_90"])
@pytest.mark.parametrize("kind", ["split", "unaligned", "fp8"])
def test_what_is_proposed_for_a_gpu_compiles_and_fits_it(compile_elsewhere, arch, kind):
    architecture = Architecture.of(arch)
    if kind == "fp8" and arch == "sm_80":
        assert not architecture.fp8_types
        return
    problem = {"split": ROUTER, "unaligned": HEAD}.get(kind) or Problem.linear(
        9, 2048, 4096, architecture.fp8_types[0], scale_a="row", scale_b="row"
    )
    variant = first_proposal(problem, architecture)
    binary, assembly = compile_elsewhere(variant, architecture)
    assert binary.image.startswith(b"\x7fELF")
    assert binary.shared_bytes + variant.tiling.inbox_bytes <= architecture.shared_bytes
    assert re.search(r"v_mfma|mma\.sync|wgmma\.mma", assembly)
    assert variant.tiling.split > 1 or kind != "split"


@pytest.mark.parametrize(
    ("arch", "loads"),
    [("gfx942", "plain"), ("gfx950", "plain"), ("sm_89", "plain"), ("sm_90", "tma"), ("sm_90", "loaders")],
)
def test_groups_and_block_scales_compile_and_fit(compile_elsewhere, arch, loads):
    architecture = Architecture.of(arch)
    scales = {"scale_a": "block2d", "scale_b": "block"}
    problem = Problem.linear(900, 2304, 512, architecture.fp8_types[0], groups=200, **scales)
    proposed = first_proposal(problem, architecture, loads=loads)
    for tiling in (proposed.tiling, proposals.untuned(problem, proposed.form, architecture)):
        assert tilings.obstacle(tiling, proposed.form, architecture) is None
        binary, assembly = compile_elsewhere(proposed._replace(tiling=tiling), architecture)
        assert binary.shared_bytes + tiling.inbox_bytes <= architecture.shared_bytes
        assert re.search(r"v_mfma|mma\.sync|wgmma\.mma", assembly)


def test_no_tensor_map_is_proposed_that_would_read_the_next_groups_terms():
    problem = Problem(m=256, n=64, k=96, dtype="bf16", groups=4)
    proposed = proposals.promising(problem, Form.of(problem), Gpu(H100, 132), [], exhaustive=True)
    assert {each.loads for each in proposed} == {"plain"}


@pytest.mark.parametrize(
    "architecture", [H100, MI300X, Architecture.of("gfx950")], ids=lambda each: each.name
)
def test_one_token_compiles_to_wide_loads_and_no_tensor_cores(compile_elsewhere, architecture):
    variant = first_proposal(ROUTER.with_n(1), architecture)
    _, assembly = compile_elsewhere(variant, architecture)
    assert re.search(r"ld\.global\S*\.v4|load_dwordx4", assembly)
    assert not re.search(r"v_mfma|mma", assembly)


def test_no_proposal_has_offsets_beyond_32_bits():
    problem = Problem(m=4096, n=1, k=4096, dtype="f16", trans_a="T", trans_b="T", ldb=2**21)
    proposed = proposals.promising(problem, Form.of(problem), Gpu(H100, 132), [], exhaustive=True)
    assert max(each.k for each in proposed) * problem.ldb < 2**31


def test_aligned_inputs_are_loaded_asynchronously_or_through_tensor_maps(compile_elsewhere):
    wide = ROUTER.replace(m=8192, ldc=None, ldd=None)
    assert "cp.async.cg" in compile_elsewhere(first_proposal(wide, H100, loads="plain"), H100)[1]
    binary, assembly = compile_elsewhere(first_proposal(wide, H100, loads="tma"), H100)
    assert len(binary.boxes) == 2
    assert assembly.index("griddepcontrol.wait") < assembly.index("cp.async.bulk.tensor")


@pytest.mark.parametrize("loads", ["tma", "loaders"])
def test_only_a_streaming_weight_is_marked_to_leave_the_cache_first(compile_elsewhere, loads):
    binary, assembly = compile_elsewhere(first_proposal(ROUTER, H100, loads=loads, m=64, n=32), H100)
    maps = [
        {re.search(r"\[(%rd\d+), ", line)[1] for line in lines}
        for lines in partition(
            lambda line: "cache_hint" in line, re.findall("cp.async.bulk.tensor.*", assembly)
        )
    ]
    (of_b,), (of_a,) = maps
    assert re.search(rf"(%rd\d+), \w+_param_{len(parameters.NAMES)};[\s\S]*cvta\S+\s+{of_a}, \1;", assembly)
    assert of_b != of_a
    assert [box.lines for box in binary.boxes] == [64, 32]


@pytest.mark.parametrize(
    ("problem", "wanted"),
    [
        (ROUTER.with_n(5), {"n": 8, "split": 4}),
        (Problem(m=512, n=96, k=4096, dtype="f16", trans_b="T", beta=1, epilogue="gelu"), {"first": "b"}),
        (Problem.linear(64, 2048, 4095, "f8e4m3", scale_a="row", scale_b="row"), {"k": 256}),
    ],
    ids=["narrow and split", "NT", "fp8"],
)
def test_the_hopper_template_keeps_the_tensor_cores_busy_while_other_warps_load(
    compile_elsewhere, problem, wanted
):
    variant = first_proposal(problem, H100, loads="loaders", **wanted)
    binary, assembly = compile_elsewhere(variant, H100)
    assert binary.threads == 32 * (variant.tiling.warps + 4)
    assert binary.shared_bytes + variant.tiling.inbox_bytes <= H100.shared_bytes
    assert re.search(r"wgmma\.wait_group\.sync\.aligned [1-9]", assembly)
    assert "setmaxnreg" not in assembly


@pytest.mark.parametrize(
    "changes",
    [
        {"m": 32},
        {"k": 32},
        {"stages": 1},
        {"warps": 8},
        {"m": 128, "n": 128},
        {"split": 2},
        {"n": 8, "split": 8, "join": "cluster"},
    ],
    ids=str,
)
def test_a_stored_tile_that_the_hopper_template_would_get_wrong_is_refused(changes):
    sound = Tiling(m=64, n=16, k=64, stages=2, loads="loaders")
    assert tilings.obstacle(sound, VARIANT.form, H100) is None
    assert "no such tile" in tilings.obstacle(sound.model_copy(update=changes), VARIANT.form, H100)


@pytest.mark.parametrize("arch", ["sm_80", "sm_100", "gfx942"])
def test_only_hopper_is_offered_its_template(triton, arch):
    proposed = proposals.promising(ROUTER, VARIANT.form, Gpu(Architecture.of(arch), 132), [], exhaustive=True)
    assert proposed
    assert not any(each.has_loaders for each in proposed)


def test_with_an_older_triton_not_even_a_hint_brings_the_hopper_template(monkeypatch):
    monkeypatch.setattr(proposals, "can_compile_loaders", lambda: False)
    hint = Tiling(m=64, n=16, k=64, stages=2, loads="loaders")
    proposed = proposals.promising(ROUTER, VARIANT.form, Gpu(H100, 132), [hint], exhaustive=True)
    assert {each.loads for each in proposed} == {"plain", "tma"}


def test_on_an_mi300x_partial_sums_reach_all_dies_before_their_arrival_counts(compile_elsewhere):
    _, assembly = compile_elsewhere(VARIANT, MI300X)
    in_order = (
        r"(global|buffer)_store_dword.* sc0 sc1",  # through the die's own cache
        r"s_waitcnt vmcnt\(0\) ;",
        "s_barrier",
        "buffer_wbl2 sc1",
        r"_atomic_add_x2",
        "buffer_inv sc1",
        r"(global|buffer)_load_dword.* sc0 sc1",
    )
    assert re.search(r"[\s\S]*?".join(in_order), assembly)
    # The launcher passes as many arguments as the code object declares.
    declared = re.findall(r"\.value_kind: +(global_buffer|by_value)", assembly)
    assert len(declared) == len(parameters.NAMES) + parameters.HIDDEN_POINTERS


@pytest.mark.parametrize(("capability", "early"), [(75, False), (80, False), (90, False), (90, True)])
def test_the_copy_kernel_assembles(triton, tmp_path, capability, early):
    (tmp_path / "copy.ptx").write_bytes(copy_kernel.source(capability, starts_early=early))
    assembler = package_folder("triton") / "backends/nvidia/bin/ptxas"
    subprocess.run([assembler, "-arch=sm_90", "copy.ptx", "-o", "copy.cubin"], cwd=tmp_path, check=True)
    assert copy_kernel.ENTRY.encode() in (tmp_path / "copy.cubin").read_bytes()


@pytest.fixture
def compiled(monkeypatch):
    """Puts a quick imitation in the place of Triton's process, and lists what it compiles."""
    variants = []

    def compile(_, variant, architecture):
        variants.append(variant)
        return Binary("entry", 128, 0, (), f"{variant} {architecture.name}".encode())

    monkeypatch.setattr(compiler_pool.Compiler, "compile", compile)
    return variants


def ready(binaries, variant=VARIANT):
    binaries.request(variant, urgent=False).result(60)
    return binaries.get(variant)


def test_ranks_that_share_a_folder_compile_each_kernel_once(compiled, tmp_path):
    variants = [VARIANT._replace(tiling=VARIANT.tiling.model_copy(update={"split": n})) for n in range(1, 9)]
    ranks = [Binaries(tmp_path, H100) for _ in range(6)]
    wait([rank.request(variant, urgent=False) for variant in variants for rank in ranks], 60)
    assert sorted(variant.tiling.split for variant in compiled) == [1, 2, 4, 8]
    assert len({rank.get(variants[2]) for rank in ranks} | {ready(Binaries(tmp_path, H100))}) == 1
    assert ready(Binaries(tmp_path, MI300X)) != ready(ranks[0])


@pytest.mark.parametrize("damage", ["a flipped bit", "cut short", "empty", "another kernel's"])
def test_a_damaged_file_is_refused_and_then_replaced(compiled, tmp_path, damage):
    sound = ready(Binaries(tmp_path, H100))
    [path] = tmp_path.glob("*.kernel")
    content = path.read_bytes()
    path.write_bytes(
        {
            "a flipped bit": content[:-1] + bytes([content[-1] ^ 1]),
            "cut short": content[:-5],
            "empty": b"",
            "another kernel's": sound.encode("another key"),
        }[damage]
    )
    binaries = Binaries(tmp_path, H100)
    with pytest.raises(Unfit, match="is damaged"):
        ready(binaries)
    assert ready(binaries) == sound
    assert path.read_bytes() == content


def test_a_folder_that_cannot_be_written_costs_only_the_sharing(compiled, tmp_path):
    (tmp_path / "file").touch()
    assert ready(Binaries(tmp_path / "file/kernels", H100)).entry == "entry"


def test_a_compiler_that_dies_or_cannot_start_is_a_refusal(tmp_path, monkeypatch):
    for python in ("/bin/false", str(tmp_path / "missing")):
        monkeypatch.setattr(sys, "executable", python)
        with pytest.raises(Unfit, match="Triton's process failed") as refusal:
            ready(Binaries(tmp_path, H100))
        assert refusal.value.reason == "unavailable"


@pytest.mark.parametrize("broken", [(compiler_pool.Compiler, "compile"), (threading.Thread, "start")])
def test_any_other_failure_is_a_refusal_too_and_is_not_asked_again(tmp_path, monkeypatch, broken):
    monkeypatch.setattr(*broken, Mock(side_effect=RuntimeError("no luck")))
    binaries = Binaries(tmp_path, H100)
    with pytest.raises(Unfit) as refusal:
        ready(binaries)
    assert refusal.value.reason == "unavailable"
    assert binaries.request(VARIANT, urgent=True).done()


def test_a_holder_of_the_lock_that_is_stuck_is_waited_for_only_so_long(compiled, tmp_path, monkeypatch):
    ready(Binaries(tmp_path, H100))
    [path] = tmp_path.glob("*.kernel")
    path.unlink()
    monkeypatch.setattr(binaries_module._WHILE_LOCKED, "stop", stop_after_attempt(2))
    with path.with_suffix(".lock").open() as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert ready(Binaries(tmp_path, H100)).entry == "entry"


def test_a_compiler_of_another_build_writes_nothing_under_the_old_name(triton, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, tmp_path])  # not every entry is a string
    with pytest.raises(Unfit, match="was changed after"):
        ready(Binaries(tmp_path, H100))
    assert not list(tmp_path.glob("*.kernel"))


@pytest.mark.parametrize(
    "name",
    [
        str(VARIANT).replace("16x16x64", "16x4096x64"),
        str(VARIANT).replace("16x16x64", "24x16x64"),
        str(VARIANT).replace("stages=2", "stages=2000"),
        str(VARIANT).replace("stages=2", "stages=2 source=print(1)"),
        str(VARIANT).replace("epilogue=bias", "epilogue=__import__('os')"),
        str(VARIANT).replace("stages=2", "stages"),
        "",
    ],
)
def test_a_name_holds_nothing_but_bounded_parameters(name):
    assert Variant.parse(str(VARIANT)) == VARIANT
    with pytest.raises(Unfit, match="no kernel of this release"):
        Variant.parse(name)
