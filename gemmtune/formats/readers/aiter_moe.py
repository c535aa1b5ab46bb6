"""AITER's tables for `fused_moe`. A row is one block of experts, and so two grouped products."""

import re
import reprlib
from collections.abc import Collection, Mapping

from gemmtune.formats.readers.aiter import by_bare_name
from gemmtune.formats.readers.cells import element_type, parse_bool, parse_int
from gemmtune.formats.readers.errors import Unsupported
from gemmtune.formats.readers.fields import Fields, bare_name, build_problem, calls_in, collect_fields
from gemmtune.formats.readers.models.quantization_schemes import scheme_named
from gemmtune.formats.readers.parsed import Parsed, ParsedGemm, Reading, Sizes, UntunableGemm, skip_for
from gemmtune.formats.readers.substitutes import has_other_inputs, note_other_scales, with_asked_scales
from gemmtune.model.coverage import BLOCK_SCALES, GROUPED_INT8, QUANTISED_WEIGHTS
from gemmtune.model.dtypes import is_fp8
from gemmtune.model.value import INT32_MAX

FORMAT = "AITER fused-MoE table"

_SIZES = ("token", "model_dim", "inter_dim", "expert", "topk")
COLUMNS = (*_SIZES, "dtype", "q_dtype_a", "q_dtype_w", "q_type", "use_g1u1")
# By `q_type`. AITER takes both spellings of blocks for 128x128 weights and 1x128 activations.
_SCALES = {
    "no": "none",
    "per_tensor": "scalar",
    "per_token": "row",
    "per_1x128": "block",
    "per_128x128": "block",
}


def is_header(columns: Collection[str]) -> bool:
    return set(map(bare_name, columns)) >= set(map(bare_name, _SIZES))


def read_row(row: Mapping[str, str], reading: Reading, label: str = FORMAT) -> list[Parsed]:
    given = by_bare_name(row)
    if missing := [name for name in COLUMNS if bare_name(name) not in given]:
        raise ValueError(f"has no {' or '.join(missing)}")
    cells = {name: given[bare_name(name)] for name in COLUMNS}
    tokens, hidden, width, experts, top_k = (_parse_size(name, cells[name]) for name in _SIZES)
    is_gated = parse_bool("use_g1u1", cells["use_g1u1"])
    layers = ((2 * width if is_gated else width, hidden), (hidden, width))
    calls = calls_in(collect_fields(given.items()))
    if reading.options.dtype:
        reading.note("--dtype is not used, as AITER names the types of its experts")
    try:
        shared = _types(cells) | {"n": str(tokens * top_k), "groups": str(experts), "trans": "TN"}
    except Unsupported as error:
        # With top-k as the batch, --tokens can replace n.
        left_out = (UntunableGemm(str(error), calls, sizes=Sizes(m, tokens, k, top_k)) for m, k in layers)
        return [skip_for(error), *left_out]
    reading.note(
        "AITER runs experts in its own fused kernels, so a gain holds only for grouped calls instead"
    )
    shared["arch"] = given.get("gfx", "")
    own = [build_problem(shared | {"m": str(m), "k": str(k)}, reading) for m, k in layers]
    problems = [with_asked_scales(problem, reading.options) for problem in own]
    if is_substitute := has_other_inputs(problems[0], own[0]):
        note_other_scales(reading)
    return [
        ParsedGemm(label, problem, calls, rows_per_token=top_k, is_substitute=is_substitute)
        for problem in problems
    ]


def _parse_size(name: str, cell: str) -> int:
    size = parse_int(name, cell)
    if not 1 <= size <= INT32_MAX:
        raise ValueError(f"{name}: must be from 1 to {INT32_MAX}")
    return size


def _types(cells: Mapping[str, str]) -> Fields:
    weights, inputs = cells["q_dtype_w"].lower(), cells["q_dtype_a"].lower()
    scheme = cells["q_type"].lower().removeprefix("quanttype.")
    if scheme not in _SCALES and not scheme.startswith("per_"):
        raise ValueError(f"q_type: {reprlib.repr(cells['q_type'])} is not one of AITER's QuantType")
    if scheme == "per_1x32" and (bits := re.search("float([48])_", weights)):
        raise Unsupported(scheme_named(f"mxfp{bits[1]}"))
    if weights != inputs:
        raise Unsupported(QUANTISED_WEIGHTS)
    if scheme not in _SCALES:
        raise Unsupported(BLOCK_SCALES)
    if (dtype := element_type(weights)) == "i8":
        raise Unsupported(GROUPED_INT8)
    if scheme != "no" and not is_fp8(dtype):
        raise ValueError(f"q_type: {scheme} does not go with {dtype} weights")
    return {"dtype": weights, "d_type": cells["dtype"], "scales": _SCALES[scheme]}
