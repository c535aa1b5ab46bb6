"""A second provider of kernels on the CPU runtime. It computes a linear layer with `numpy.einsum`."""

import ctypes
from dataclasses import dataclass, field

import numpy as np
import pytest

from gemmtune.errors import DeviceUnavailable, LibraryError, Unfit, Untunable
from gemmtune.model import Solution
from gemmtune.tuner.providers import PROVIDERS, Source

EINSUM = Solution(provider="einsum", name="nk,mk->nm")


@dataclass
class Einsum:
    """The provider's entry in the table, and what a test sets and sees of it."""

    fault: str = ""  # cannot_open, cannot_plan, refuses, uncompiled or launch_fails
    launches: int = 0
    runtimes: list = field(default_factory=list)  # one for each attempt to open it
    unclosed: set = field(default_factory=set)

    def open(self, library):
        self.runtimes.append(library.runtime)
        if self.fault == "cannot_open":
            raise DeviceUnavailable("its compiler is not installed")
        return _Provider(self)


@pytest.fixture
def einsum(monkeypatch):
    einsum = Einsum()
    monkeypatch.setitem(PROVIDERS, EINSUM.provider, Source(("cpu",), einsum.open))
    return einsum


class _Resource:
    def __init__(self, einsum):
        self.einsum = einsum
        einsum.unclosed.add(self)

    def close(self):
        self.einsum.unclosed.remove(self)


class _Provider(_Resource):
    version = "1"

    def plan(self, problem):
        if self.einsum.fault == "cannot_plan":
            raise Untunable("no_solution", f"{problem} is not a linear layer")
        return _Plan(self.einsum, problem)


class _Plan(_Resource):
    """It has one kernel, and is that kernel too."""

    provider, solution = EINSUM.provider, EINSUM

    def __init__(self, einsum, problem):
        super().__init__(einsum)
        self.problem, self.alpha, self.bias = problem, problem.alpha, None

    def set_scalars(self, alpha, beta):
        self.alpha = alpha

    def set_vectors(self, pointers):
        self.bias = pointers.get("bias")

    def rebuild(self, solution, workspace_bytes):
        if self.einsum.fault == "uncompiled":
            raise Unfit("uncompiled", "it is not ready")
        if self.einsum.fault == "refuses" or solution.name != EINSUM.name:
            raise Unfit("renamed", "its template has changed")
        return self

    def launch(self, a, b, c, d, workspace, workspace_bytes, stream):
        if self.einsum.fault == "launch_fails":
            raise LibraryError("status 700")
        self.einsum.launches += 1
        m, n, k = self.problem.m, self.problem.n, self.problem.k
        product = self.alpha * np.einsum(EINSUM.name, _floats(b, n, k), _floats(a, m, k))
        _floats(d, n, m)[...] = product + (_floats(self.bias, m) if self.bias else 0)


def _floats(pointer, *shape):
    return np.ctypeslib.as_array(ctypes.cast(pointer, ctypes.POINTER(ctypes.c_float)), shape)
