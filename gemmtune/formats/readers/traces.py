"""Trace logs: the matmul lines of cuBLASLt and hipBLASLt, and rocBLAS's positional lines."""

import re
import reprlib
import struct

from gemmtune.formats.readers.bench import bench_problem
from gemmtune.formats.readers.cells import parse_float, parse_int
from gemmtune.formats.readers.errors import Unsupported
from gemmtune.formats.readers.fields import Fields, build_problem, counted_if_unsupported
from gemmtune.formats.readers.parsed import Parsed, ParsedGemm, Reading, Skip
from gemmtune.model.coverage import GROUPED

OTHER_CALL = Skip("passed over", "comments and library calls that are not GEMMs")

_POINTER = re.compile(r"0[xX][0-9a-fA-F]{3,}+")
_SAME_C_AND_D = re.compile(r" C=(\w{4,20}) Cdesc=\[[^\]]{0,300}\] D=\1 ")
_MATMUL = re.compile(r"\[Trace\]\[(cublasLt[A-Z0-9]*Matmul|rocblaslt_matmul)\]")
_GROUP = re.compile(r"\b(\w+)=\[([^\[\]]*)\]")
_VALUE = re.compile(r"\b(\w+)=([^\s\[\]]+)")
_SMALLEST_NORMAL_F32 = 2.0**-126


def without_pointers(line: str) -> str:
    """Replace all pointers by one value, so that repeats look alike. Record first whether C is D."""
    if "0x" not in line and "0X" not in line:
        return line
    same = "Cdesc=" in line and "outOfPlace=" not in line and _SAME_C_AND_D.search(line)
    return _POINTER.sub("0x1", line) + (" outOfPlace=0" if same else "")


def is_matmul(line: str) -> bool:
    """Whether an Lt log line is a launch. Other log levels repeat the call, and must not count."""
    return _MATMUL.search(line) is not None


def read_matmul(line: str, reading: Reading) -> ParsedGemm:
    fields: Fields = {}
    with counted_if_unsupported(fields, "trace"):
        _fill_fields(fields, line, reading)
        problem = build_problem(fields, reading)
    return ParsedGemm("cuBLASLt log" if "[cublasLt]" in line else "hipBLASLt trace", problem, view="trace")


def _fill_fields(fields: Fields, line: str, reading: Reading) -> None:
    """In place, so that a refusal on the way still finds the sizes."""
    groups = {name: _values(body) for name, body in _GROUP.findall(line)}
    call = _values(_GROUP.sub("", line))
    if groups.get("Ddesc", {}).get("batchmode", "").endswith(("GROUPED", "2")):
        fields["grouped_gemm"] = "yes"
        raise Unsupported(GROUPED)
    try:
        a, b, c, d, compute = (groups[name] for name in ("Adesc", "Bdesc", "Cdesc", "Ddesc", "computeDesc"))
        fields |= _layout(a, b, c, d, compute)
        fields |= _scalars(call, compute, reading)
        fields |= {"compute_type": compute["computetype"], "epilogue": compute.get("epilogue", "none")}
    except KeyError as missing:
        raise ValueError(f"a trace line with no {missing.args[0]}; is it cut short or wrapped?") from None
    if line.count("Adesc=") > 1:
        raise ValueError("two trace lines that run together")
    if "[cublasLt]" in line:  # hipBLASLt's trace says nothing of scales
        fields |= _scales(compute, fields["d_type"])
    fields["bias_type"] = compute.get("biastype") or compute.get("biasdatatype", "default")
    fields["in_place"] = str(call.get("outofplace") == "0" and c == d and float(fields["beta"]) != 0)
    if _is_row_major(d):
        fields |= _transposed(fields)
    if float(fields["beta"]) and _is_row_major(c) != _is_row_major(d):
        raise Unsupported("C and D in different orders")


def read_rocblas_trace(line: str, arch: str | None, reading: Reading) -> Parsed:
    function, *values = (cell.strip() for cell in line.split(","))
    if "gemm" not in function or "_get_" in function or function.startswith("rocblas_internal"):
        return OTHER_CALL
    strided, batched, extended = ("_strided" in function), ("_batched" in function), ("_ex" in function)

    def operand(x: str) -> list[str]:
        return ["pointer", *[f"{x}_type"] * extended, f"ld{x}", *[f"stride_{x}"] * strided]

    names = [
        "trans_a",
        "trans_b",
        "m",
        "n",
        "k",
        "alpha",
        *operand("a"),
        *operand("b"),
        "beta",
        *operand("c"),
    ]
    names += operand("d") * extended + ["batch"] * batched + ["compute_type"] * extended
    if len(values) < len(names):
        raise ValueError("a rocBLAS trace line that is cut short")
    fields = {"function": function, "arch": arch or "", **dict(zip(names, values, strict=False))}
    with counted_if_unsupported(fields, "trace"):
        return ParsedGemm("rocBLAS trace", bench_problem(fields, "rocBLAS", reading), view="trace")


def _values(text: str) -> Fields:
    return {name.lower().replace("_", ""): value for name, value in _VALUE.findall(text)}


def _is_row_major(operand: Fields) -> bool:
    order = operand.get("order", "ORDER_COL")
    if order not in ("ORDER_COL", "ORDER_ROW"):
        raise Unsupported(f"the tiled layout {reprlib.repr(order)}")
    return order == "ORDER_ROW"


def _layout(a: Fields, b: Fields, c: Fields, d: Fields, compute: Fields) -> Fields:
    fields = {"m": d["rows"], "n": d["cols"], "batch": d.get("batchcount", "1")}
    shapes = []
    for name, operand in (("a", a), ("b", b)):
        transposed = compute.get(f"trans{name}", "OP_N") != "OP_N"
        shapes.append(
            (operand["cols"], operand["rows"]) if transposed else (operand["rows"], operand["cols"])
        )
        # A row-major matrix is the column-major storage of its transpose.
        fields[f"trans_{name}"] = "T" if transposed != _is_row_major(operand) else "N"
    (m, fields["k"]), (k, n) = shapes
    if (m, n, k) != (fields["m"], fields["n"], fields["k"]):
        raise ValueError("the sizes of A, B and D do not agree")
    for name, operand in zip("abcd", (a, b, c, d), strict=True):
        # hipBLASLt has no name for its int32 type.
        unnamed_i32 = operand["type"] == "Invalid" and compute["computetype"].endswith("32I")
        fields[f"{name}_type"] = "i32" if unnamed_i32 else operand["type"]
        fields[f"ld{name}"] = operand["ld"]
        if parse_int("batch", fields["batch"]) > 1:
            fields[f"stride_{name}"] = operand.get("stridedbatchoffset") or operand.get("batchstride", "0")
    if d.get("batchmode", "").endswith(("POINTER_ARRAY", "1")):
        fields["batch_mode"] = "pointer_array"
    return fields


def _scalars(call: Fields, compute: Fields, reading: Reading) -> Fields:
    if "VECTOR" in compute.get("pointermode", ""):
        raise Unsupported("a vector of alphas")
    scalars = {"alpha": call.get("alpha", "1"), "beta": call.get("beta", "0")}
    if scalars["beta"] == "?":
        scalars["beta"] = "1" if _is_non_null(call.get("c")) else "0"
        reading.note("the log does not show a beta that is on the device; it is taken as 1 if there is a C")
    for name, text in scalars.items():
        value = parse_float(name, text)
        if 0 < value < _SMALLEST_NORMAL_F32:  # hipBLASLt prints an integer's bits as a float
            (value,) = struct.unpack("i", struct.pack("f", value))
        scalars[name] = str(value)
    return scalars


def _scales(compute: Fields, d_type: str) -> Fields:
    fields = {"amax_d": str(_is_non_null(compute.get("amaxdpointer")))}
    # The library ignores this scale unless D is fp8.
    fields["scale_d"] = str(_is_non_null(compute.get("dscalepointer")) and "8F" in d_type)
    for name in "ab":
        mode = compute.get(f"{name}scalemode", "SCALAR_32F")
        scaled = _is_non_null(compute.get(f"{name}scalepointer"))
        fields[f"scale_{name}"] = mode if scaled else "none"
    return fields


def _is_non_null(pointer: str | None) -> bool:
    return pointer is not None and pointer.lower() not in ("0", "0x0", "(nil)")


def _transposed(fields: Fields) -> Fields:
    """A row-major D = A B is the column-major product of B's transpose and A's."""
    if "BIAS" in fields["epilogue"]:
        raise Unsupported("a bias on a row-major output")
    swapped = dict(fields, m=fields["n"], n=fields["m"])
    for ours, theirs in ("ab", "ba"):
        swapped[f"trans_{ours}"] = "N" if fields[f"trans_{theirs}"] == "T" else "T"
        for name in ("{}_type", "ld{}", "stride_{}", "scale_{}"):
            if name.format(theirs) in fields:
                swapped[name.format(ours)] = fields[name.format(theirs)]
    return swapped
