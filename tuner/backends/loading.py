"""Finding the right copy of a vendor library, and telling its builds apart."""

import hashlib
import os
import re
from importlib.util import find_spec
from pathlib import Path

from gemmtune.errors import DeviceUnavailable

# The variable that names each library's file, for an application in another Python environment.
FILE_VARIABLES = {
    "libhipblaslt": "GEMMTUNE_HIPBLASLT_FILE",
    "libcublasLt": "GEMMTUNE_CUBLASLT_FILE",
    "librocblas": "GEMMTUNE_ROCBLAS_FILE",
}

_SAMPLE_BYTES = 1 << 20


def applications_copy(stem: str, *beside_pytorch: str) -> Path | None:
    """The copy that the user named, else the one in this process, else the one that PyTorch would load.

    The patterns are relative to the folder that holds PyTorch.
    """
    return _named_copy(stem) or loaded_copy(stem) or _pytorch_copy(beside_pytorch)


def loaded_copy(stem: str) -> Path | None:
    """The file of the shared library `stem` (such as `libcublasLt`) that this process has mapped."""
    try:
        maps = Path("/proc/self/maps").read_text(errors="surrogateescape")
    except OSError:
        return None
    match = re.search(rf" (/.*/{_file_name_pattern(stem)})$", maps, re.MULTILINE)
    return Path(match[1]) if match else None


def pytorch_built_for(platform: str) -> int | None:
    """The major version of `cuda` or `hip` that the installed PyTorch was built for. Imports nothing."""
    folder = package_folder("torch")
    if folder is None or not (file := folder / "version.py").is_file():
        return None
    match = re.search(rf"""^{platform}\b[^=\n]*= *['"](\d+)\.""", file.read_text(errors="replace"), re.M)
    return int(match[1]) if match else None


def file_digest(*paths: Path) -> str:
    """A hash of each file's size, first MiB and last MiB. Reading all 500 MB would delay every start.

    The first part of a shared library holds its build id and symbol table.
    """
    digest = hashlib.sha256()
    for path in paths:
        size = path.stat().st_size
        with path.open("rb") as file:
            digest.update(f"{size}:".encode() + file.read(_SAMPLE_BYTES))
            file.seek(max(0, size - _SAMPLE_BYTES))
            digest.update(file.read())
    return digest.hexdigest()[:16]


def _named_copy(stem: str) -> Path | None:
    variable = FILE_VARIABLES[stem]
    if not (named := os.environ.get(variable)):
        return None
    path = Path(os.path.abspath(os.path.expanduser(named)))
    if not (os.path.isfile(path) and re.fullmatch(_file_name_pattern(stem), path.resolve().name)):
        raise DeviceUnavailable(
            f"{variable} must name the application's {stem}.so file, and {path} is not one"
        )
    if (loaded := loaded_copy(stem)) and not loaded.samefile(path):
        raise DeviceUnavailable(
            f"{variable} names {path}, but this process has already loaded {loaded}; unset the variable here"
        )
    return path


def _pytorch_copy(patterns: tuple[str, ...]) -> Path | None:
    if (folder := package_folder("torch")) is None:
        return None
    return next((path for pattern in patterns for path in sorted(folder.parent.glob(pattern))), None)


def package_folder(name: str) -> Path | None:
    """Without importing it."""
    spec = find_spec(name)
    return Path(spec.origin).parent if spec and spec.origin else None


def _file_name_pattern(stem: str) -> str:
    """A wheel may add a hash to the name of a library that it bundles."""
    return rf"{re.escape(stem)}(?:-\w+)?\.so[.\d]*"
