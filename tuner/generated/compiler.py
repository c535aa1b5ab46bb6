"""The process that compiles variants of the templates. It needs neither a GPU nor PyTorch."""

import os
import re
from tempfile import TemporaryDirectory
from typing import Any

import triton
from triton.backends.compiler import GPUTarget
from triton.experimental.gluon._runtime import GluonASTSource

from gemmtune.model import ITEM_BYTES, DType
from gemmtune.tuner.child_process import connect_to_parent, requests_from
from gemmtune.tuner.generated import hopper_template, parameters, ptx_edits, template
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
    """Those that the variant's template takes."""
    tiling, form, _ = variant.as_compiled()
    values = {
        "TILE_M": tiling.m,
        "TILE_N": tiling.n,
        "TILE_K": tiling.k,
        "STAGES": tiling.stages,
        "PARTS": tiling.split,
        "IN_CLUSTER": tiling.join == "cluster",
        "COUNTS_BYTES": _counts_bytes(tiling),
        "OWNERS": tiling.owners,
        "IS_BATCH": form.is_batch,
        "MOST_GROUPS": form.most_groups,
        "HAS_BLOCK_SCALES": form.has_block_scales,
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
        "PREFETCHES": tiling.streams and tiling.uses_maps and form.trans[0] == "T" and not form.most_groups,
        "ON_AMD": architecture.platform == "hip",
        "A_AHEAD": int(form.a_is_unaligned),
        "A_STREAMS": tiling.streams,
        "B_AHEAD": int(form.b_is_unaligned),
    } | ({} if tiling.uses_maps else dict.fromkeys(parameters.MAPS))
    return {name: value for name, value in values.items() if name in _template(tiling).arg_names}


def compile_variant(variant: Variant, architecture: Architecture) -> Any:
    """Triton's CompiledKernel."""
    tiling, form, _ = variant
    function, fixed = _template(tiling), constants(variant, architecture)
    types = parameter_types(variant) | dict.fromkeys(fixed, "constexpr")
    names = function.arg_names
    # Without these promises, nothing is loaded asynchronously or more than an element at a time.
    alignments = {"a": form.align_a, "b": form.align_b, "c": form.align_d, "d": form.align_d, "partials": 16}
    hints = {(names.index(name),): [["tt.divisibility", size]] for name, size in alignments.items()}
    kind = GluonASTSource if tiling.has_loaders else triton.compiler.ASTSource
    source = kind(function, {name: types[name] for name in names}, fixed, hints)
    arch = (
        int(architecture.name.removeprefix("sm_")) if architecture.platform == "cuda" else architecture.name
    )
    target = GPUTarget(architecture.platform, arch, architecture.warp_threads)
    options = {"num_warps": tiling.warps, "num_stages": tiling.stages, "enable_fp_fusion": True}
    triton.knobs.runtime.add_stages_inspection_hook = ptx_edits.hook_for(tiling)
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
    if len(maps) != len(parameters.MAPS) * variant.tiling.uses_maps:
        raise ValueError("this version of Triton does not load it through tensor maps")
    threads, tiling = metadata.num_warps * metadata.warp_size, variant.tiling
    if _counts_bytes(tiling):
        sums_sent = compiled.asm["ptx"].count("st.async") * (4 if tiling.has_loaders else 1)
        if sums_sent * tiling.warps * metadata.warp_size != tiling.m * tiling.n:
            raise ValueError("its threads would not send each sum exactly once")
    boxes = (
        TensorMapBox(each["block_size"][0], each["block_size"][1], _SWIZZLE_BYTES[each["swizzle"]])
        for each in maps
    )
    return Binary(metadata.name, threads, metadata.shared, tuple(boxes), compiled.kernel)


def _template(tiling: Tiling) -> Any:
    return (hopper_template if tiling.has_loaders else template).gemmtune_gemm


def _counts_bytes(tiling: Tiling) -> bool:
    """Whether a cluster's blocks wait for each other's sums by counting the bytes that arrive.

    For a small tile that is faster than a barrier. Below the lower limit several warps hold the same sums,
    which would be counted twice. The Hopper template sends four sums at once, and always counts.
    """
    is_small = 128 * tiling.warps <= tiling.m * tiling.n <= 2048
    return tiling.join == "cluster" and (is_small or tiling.has_loaders)


def parameter_types(variant: Variant) -> dict[str, str]:
    tiling, form, _ = variant
    a, b, d, bias = (_TYPES[each] for each in (form.a, form.b, form.d, form.bias or form.d))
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
        "offsets": "*i32",
        **dict.fromkeys(parameters.SCALARS, "fp32"),
        **dict.fromkeys(parameters.SIZES + parameters.OF_KERNEL, "i32"),
        **dict.fromkeys(parameters.STRIDES, "i64"),
        "a_map": _map_type(tiling, form.a, tiling.m, is_along_k=form.trans[0] == "T"),
        "b_map": _map_type(tiling, form.b, tiling.n, is_along_k=form.trans[1] == "N"),
    }


def _map_type(tiling: Tiling, dtype: DType, rows: int, *, is_along_k: bool) -> str:
    """The Hopper template loads in boxes, and must also say how those lie in shared memory."""
    item_bytes = ITEM_BYTES[dtype]
    k = parameters.BOX_BYTES // item_bytes if tiling.has_loaders else tiling.k
    block = [rows, k] if is_along_k else [k, rows]
    swizzle_bytes = min(_SWIZZLE_BYTES[-1], block[1] * item_bytes)
    layout = f",NVMMASharedLayout({swizzle_bytes},{8 * item_bytes})" if tiling.has_loaders else ""
    return f"tensordesc<{_TYPES[dtype]}{block}{layout}>"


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
