"""The real MIGraphX driver on the rig, and models for it."""

import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.support.rig import GFX1100, GemmLogs, Rig, built_folder


class Product(NamedTuple):
    """`x @ weight + c` in f16. With `c` or `trans_weight` it is ONNX's Gemm, which takes only matrices."""

    x: tuple[int, ...]
    weight: tuple[int, ...]
    c: tuple[int, ...] | None = None
    trans_weight: bool = False


@dataclass(frozen=True)
class Migraphx:
    driver: Path
    rig: Rig  # tune and export on this one
    folder: Path
    library: str = "hipblaslt"  # or rocblas, if the rig has it

    def capture(self, products, cache):
        """Let MIGraphX tune the products itself, which writes its keys and winners to `cache`."""
        self._drive(
            "compile", products, cache, MIGRAPHX_ENABLE_HIP_GEMM_TUNING=1, MIGRAPHX_ENABLE_GEMM_TUNING=1
        )

    def run(self, products, cache, **settings):
        """Compile the products with `cache`, and run each once."""
        logs = GemmLogs(self.folder)
        self._drive("run", products, cache, **logs.settings, **settings)
        return logs.read()

    def _drive(self, verb, products, cache, **settings):
        model = self.folder / "model.onnx"
        model.write_bytes(onnx_model(products))
        env = self.rig.env(MIGRAPHX_PROBLEM_CACHE=cache, MIGRAPHX_SET_GEMM_PROVIDER=self.library, **settings)
        subprocess.run([self.driver, verb, model, "--gpu"], env=env, cwd=self.folder, check=True, timeout=300)


@pytest.fixture
def migraphx(rig, tmp_path_factory):
    driver = built_folder("migraphx") / "migraphx-driver"
    return Migraphx(driver, Rig(rig.path, GFX1100), tmp_path_factory.mktemp("migraphx"))


def onnx_model(products):
    """Written as protobuf by hand, which spares a dependency. The field numbers are those of onnx.proto."""
    graph = _field(2, "products")
    for number, product in enumerate(products):
        shapes = {f"{name}{number}": getattr(product, name) for name in ("x", "weight", "c")}
        inputs = {name: shape for name, shape in shapes.items() if shape}
        graph += _field(1, _node(product, inputs, f"y{number}"))
        graph += b"".join(_field(11, _f16_tensor(name, shape)) for name, shape in inputs.items())
        graph += _field(12, _field(1, f"y{number}"))
    ir_version, operator_set = _field(1, 8), _field(8, _field(2, 13))
    return ir_version + _field(7, graph) + operator_set


def _node(product, inputs, output):
    node = b"".join(_field(1, name) for name in inputs) + _field(2, output)
    if not (product.c or product.trans_weight):
        return node + _field(4, "MatMul")
    is_integer = _field(20, 2)
    trans_b = _field(1, "transB") + _field(3, int(product.trans_weight)) + is_integer
    return node + _field(4, "Gemm") + _field(5, trans_b)


def _f16_tensor(name, shape):
    is_f16, dimensions = _field(1, 10), b"".join(_field(1, _field(1, size)) for size in shape)
    return _field(1, name) + _field(2, _field(1, is_f16 + _field(2, dimensions)))


def _field(number, value):
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    data = value.encode() if isinstance(value, str) else value
    return _varint(number << 3 | 2) + _varint(len(data)) + data


def _varint(number):
    return bytes([number & 127 | 128]) + _varint(number >> 7) if number > 127 else bytes([number])
