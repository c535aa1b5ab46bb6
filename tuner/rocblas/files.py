"""Finding the application's rocBLAS and its tables for a GPU, without loading either."""

import os
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from gemmtune.errors import DeviceUnavailable
from gemmtune.tuner.backends.hipblaslt.loader import load
from gemmtune.tuner.backends.loading import FILE_VARIABLES, applications_copy, file_digest

STEM = "librocblas"
_TABLES_VARIABLE = "ROCBLAS_TENSILE_LIBPATH"
# Where the library looks for its tables, from the folder that it is in. Debian adds the major version.
_TABLE_FOLDERS = (
    "../../Tensile/library",
    "library",
    "../rocblas/library",
    "rocblas/library",
    "rocblas/*/library",
)
_MASTER_TABLES = ("TensileLibrary_lazy_{}.*", "TensileLibrary_{}.*", "TensileLibrary.*")


@dataclass(frozen=True)
class Files:
    library: Path
    master_table: Path

    @cached_property
    def digest(self) -> str:
        """Includes the table, which gives indices their meaning and can change while the library does not."""
        return file_digest(self.library, self.master_table)


@cache
def find_files(processor: str) -> Files:
    """Raises DeviceUnavailable."""
    library = applications_copy(STEM) or _beside_hipblaslt()
    return Files(library, _master_table(library, processor))


def _beside_hipblaslt() -> Path:
    """ROCm, its wheels and PyTorch's all keep the two in one folder, over one HIP runtime."""
    folder = load().path.parent
    if library := min(folder.glob(f"{STEM}.so*"), default=None):
        return library
    raise DeviceUnavailable(
        f"there is no {STEM}.so in {folder}; install rocBLAS, or set {FILE_VARIABLES[STEM]}"
    )


def _master_table(library: Path, processor: str) -> Path:
    """Without it, rocBLAS would end the process at the first question about a GEMM."""
    if chosen := os.environ.get(_TABLES_VARIABLE):
        roots = [Path(chosen)]
    else:
        homes = dict.fromkeys((library.parent, library.resolve().parent))
        roots = [root for home in homes for folder in _TABLE_FOLDERS for root in sorted(home.glob(folder))]
    for root in roots:
        folder = root / processor if (root / processor).is_dir() else root
        for pattern in _MASTER_TABLES:
            if table := min(folder.glob(pattern.format(processor)), default=None):
                return table
    where = f"{_TABLES_VARIABLE} names a folder that" if chosen else library
    raise DeviceUnavailable(f"{where} has no kernels for {processor}")
