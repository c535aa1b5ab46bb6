"""The provider `rocblas`: the default and the solutions of AMD's rocBLAS, through ctypes."""

from gemmtune.tuner.backends.protocols import Library, OtherProvider


def open_provider(library: Library) -> OtherProvider:
    # Imported late: it needs hip-python, which a machine without ROCm lacks.
    from gemmtune.tuner.rocblas.provider import Rocblas

    return Rocblas(library)
