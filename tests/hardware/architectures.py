"""Which of the kinds in `benchmarks/kinds.py` each architecture must tune, and which it must refuse.

A kind that is in neither set may go either way. Only sm_90's sets were measured on a card. Those of gfx90a
and gfx1201 are what the rig's libraries have kernels for, and the rest follow from the hardware's types.
"""

from typing import NamedTuple

from benchmarks.kinds import KINDS

FP8_SCALAR, FP8_ROWS = "fp8 E4M3, scalar scales", "fp8 E4M3, row scales"
_POINTER_ARRAY = "pointer-array batch"
_FNUZ = {"fp8 FNUZ, scalar scales", "fp8 FNUZ, row scales"}
_FP8 = {FP8_SCALAR, "fp8 E4M3 by E5M2 to f16", "fp8 to fp8", "fp8 with bias"}
_ALL_FP8 = {*_FP8, FP8_ROWS, "fp8 NT", *_FNUZ}
_BASIC = {
    *("f16", "bf16", "bf16 NN", "bf16 NT", "bf16 TT", "bias", "strided batch", "padded leading dimensions"),
    *("alpha and beta, C apart", "alpha and beta, in place"),
}
# The Lt libraries have no grouped kernels. `test_providers.py` checks the generated ones.
_GROUPED = {kind for kind, fields in KINDS.items() if "groups" in fields}
_BLOCKS = {kind for kind, fields in KINDS.items() if "block" in fields.get("scale_a", "")} - _GROUPED
_GENERAL = KINDS.keys() - _ALL_FP8 - _GROUPED - _BLOCKS - {_POINTER_ARRAY}
# hipBLASLt has another set of kernels for each architecture, and the rig has none for gfx942 and gfx950.
_MI300 = _BASIC | {"f32", "int8 to int32", "relu", "relu_bias", "gelu", "gelu_bias"}


class Expected(NamedTuple):
    supported: set[str]
    refused: set[str]


_BY_ARCH = {
    "sm_80": Expected(_GENERAL, _ALL_FP8),
    "sm_89": Expected(_GENERAL | _FP8, {"fp8 NT", *_FNUZ}),
    "sm_90": Expected(_GENERAL | _FP8 | _BLOCKS | {FP8_ROWS, _POINTER_ARRAY}, {"fp8 NT", *_FNUZ, *_GROUPED}),
    "sm_100": Expected(_GENERAL | _FP8, _FNUZ),
    "gfx90a": Expected(_GENERAL - {"bf16 to f32"}, _ALL_FP8),
    "gfx942": Expected(_MI300 | {"fp8 FNUZ, scalar scales"}, set()),
    "gfx950": Expected(_MI300 | {FP8_SCALAR, FP8_ROWS}, _FNUZ),
    "gfx1201": Expected(_GENERAL | _FP8 | {FP8_ROWS}, _FNUZ),
}
assert all(supported | refused <= KINDS.keys() for supported, refused in _BY_ARCH.values())


def expected_of(target):
    supported, refused = _BY_ARCH.get(target.arch.partition(":")[0], Expected(_BASIC, set()))
    if target.backend == "cublaslt" and int(target.version) < 130100:  # older than the one that was measured
        supported = supported - _BLOCKS - {FP8_ROWS, _POINTER_ARRAY}
    return Expected(supported, refused)
