"""The process that compiles variants of the template. It needs neither a GPU nor PyTorch."""

import os
import re
from tempfile import TemporaryDirectory
from typing import Any

import triton
from triton.backends.compiler import GPUTarget

from gemmtune.model import ITEM_BYTES
from gemmtune.tuner.child_process import connect_to_parent, requests_from
from gemmtune.tuner.generated import parameters, template
from gemmtune.tuner.generated.architectures import Architecture
from gemmtune.tuner.generated.binary import Binary, TensorMapBox
from gemmtune.tuner.generated.build import current_build
from gemmtune.tuner.generated.variant import Tiling, Variant

_TYPES = {
    "f32": "fp32",
    "f16": "fp16",
    "bf16": "bf16",
    "f8e4m3": "fp8e4nv",
    "f8e5m2": "fp8e5",
    "f8e4m3fnuz": "fp8e4b8",
    "f8e5m2fnuz": "fp8e5b16",
}
_SWIZZLE_BYTES = (0, 32, 64, 128)


def constants(variant: Variant, architecture: Architecture) -> dict[str, object]:
    tiling, form, _ = variant.as_compiled()
    return {
        "TILE_M": tiling.m,
        "TILE_N": tiling.n,
        "TILE_K": tiling.k,
        "PARTS": tiling.split,
        "IN_CLUSTER": tiling.join == "cluster",
        "COUNTS_BYTES": _counts_bytes(tiling),
        "OWNERS": tiling.owners,
        "IS_BATCH": form.is_batch,
        "A_FIRST": tiling.first == "a",
        "A_ALONG_K": form.trans[0] == "T",
        "B_ALONG_K": form.trans[1] == "N",
        "A_WIDTH": form.align_a // ITEM_BYTES[form.a],
        "B_WIDTH": form.align_b // ITEM_BYTES[form.b],
        "D_WIDTH": form.align_d // ITEM_BYTES[form.d],
        "SCALE_A": form.scale_a,
        "SCALE_B": form.scale_b,
        "HAS_C": form.has_c,
        "HAS_BIAS": form.bias is not None,
        "ACTIVATION": form.epilogue.partition("_")[0],
        "STARTS_EARLY": architecture.is_hopper_or_later,
        "PREFETCHES": tiling.prefetches and form.trans[0] == "T",
        "ON_AMD": architecture.platform == "hip",
        "A_AHEAD": int(form.a_is_unaligned),
        "A_SKIPS_L1": tiling.is_for_one_token,
        "B_AHEAD": int(form.b_is_unaligned),
    } | ({} if tiling.loads == "tma" else dict.fromkeys(parameters.MAPS))


def compile_variant(variant: Variant, architecture: Architecture) -> Any:
    """Triton's CompiledKernel."""
    form, fixed = variant.form, constants(variant, architecture)
    types = parameter_types(variant) | dict.fromkeys(fixed, "constexpr")
    names = template.gemmtune_gemm.arg_names
    # Without these promises, nothing is loaded asynchronously or more than an element at a time.
    alignments = {"a": form.align_a, "b": form.align_b, "c": form.align_d, "d": form.align_d, "partials": 16}
    hints = {(names.index(name),): [["tt.divisibility", size]] for name, size in alignments.items()}
    source = triton.compiler.ASTSource(
        template.gemmtune_gemm, {name: types[name] for name in names}, fixed, hints
    )
    arch = (
        int(architecture.name.removeprefix("sm_")) if architecture.platform == "cuda" else architecture.name
    )
    target = GPUTarget(architecture.platform, arch, architecture.warp_threads)
    options = {
        "num_warps": variant.tiling.warps,
        "num_stages": variant.tiling.stages,
        "enable_fp_fusion": True,
    }
    with TemporaryDirectory() as folder:  # our own cache keeps the binary, and no more is needed
        os.environ["TRITON_CACHE_DIR"] = folder
        return triton.compile(source, target=target, options=options)


def binary_of(compiled: Any, variant: Variant) -> Binary:
    """Raises ValueError if this version of Triton would launch the kernel in another way than we do."""
    metadata = compiled.metadata
    maps = getattr(metadata, "tensordesc_meta", None) or ()
    expected = (
        len(parameters.NAMES) + len(maps) * (1 + parameters.NUMBERS_PER_MAP) + parameters.HIDDEN_POINTERS
    )
    signature = re.search(rf"^define .*@{metadata.name}\((.*)$", compiled.asm["llir"], re.MULTILINE)
    if not signature or len(re.findall(r"%\d+", signature[1])) != expected:
        raise ValueError("this version of Triton passes its arguments in another way")
    if getattr(metadata, "global_scratch_size", 0) or getattr(metadata, "profile_scratch_size", 0):
        raise ValueError("this version of Triton wants scratch memory for it")
    if len(maps) != len(parameters.MAPS) * (variant.tiling.loads == "tma"):
        raise ValueError("this version of Triton does not load it through tensor maps")
    threads, tiling = metadata.num_warps * metadata.warp_size, variant.tiling
    if _counts_bytes(tiling) and threads * compiled.asm["ptx"].count("st.async") != tiling.m * tiling.n:
        raise ValueError("its threads would not send each sum exactly once")
    boxes = (
        TensorMapBox(each["block_size"][0], each["block_size"][1], _SWIZZLE_BYTES[each["swizzle"]])
        for each in maps
    )
    return Binary(metadata.name, threads, metadata.shared, tuple(boxes), compiled.kernel)


def _counts_bytes(tiling: Tiling) -> bool:
    """Whether a cluster's blocks wait for each other's sums by counting the bytes that arrive.

    For a small tile that is faster than a barrier. Below the lower limit several warps hold the same sums,
    which would be counted twice.
    """
    return tiling.join == "cluster" and 128 * tiling.warps <= tiling.m * tiling.n <= 2048


def parameter_types(variant: Variant) -> dict[str, str]:
    tiling, form, _ = variant
    a, b, d, bias = (_TYPES[each] for each in (form.a, form.b, form.d, form.bias or form.d))
    a_block = [tiling.m, tiling.k] if form.trans[0] == "T" else [tiling.k, tiling.m]
    b_block = [tiling.n, tiling.k] if form.trans[1] == "N" else [tiling.k, tiling.n]
    return {
        "a": f"*{a}",
        "b": f"*{b}",
        "c": f"*{d}",
        "d": f"*{d}",
        "bias": f"*{bias}",
        "partials": "*fp32",
        "counters": "*i64",
        "ticket": "i64",
        "scale_a": "*fp32",
        "scale_b": "*fp32",
        **dict.fromkeys(parameters.SCALARS, "fp32"),
        **dict.fromkeys(parameters.SIZES + parameters.OF_KERNEL, "i32"),
        **dict.fromkeys(parameters.STRIDES, "i64"),
        "a_map": f"tensordesc<{a}{a_block}>",
        "b_map": f"tensordesc<{b}{b_block}>",
    }


def main() -> None:
    os.nice(10)  # the tuner and the application come first
    parent = connect_to_parent()
    for variant, architecture in requests_from(parent):
        try:
            if variant.build != current_build():
                raise ValueError("Triton or gemmtune was changed after the process that asks for it started")
            parent.send(binary_of(compile_variant(variant, architecture), variant))
        except Exception as error:  # Triton raises all kinds. Its messages end with the cause.
            parent.send((str(error).strip() or repr(error))[-300:])


if __name__ == "__main__":
    main()
