"""Finding the right copy of a vendor library, and telling its builds apart."""

import hashlib
import re
from importlib.util import find_spec
from pathlib import Path

_SAMPLE_BYTES = 1 << 20


def loaded_copy(stem: str) -> Path | None:
    """The file of the shared library `stem` (such as `libcublasLt`) that this process has mapped."""
    try:
        maps = Path("/proc/self/maps").read_text(errors="surrogateescape")
    except OSError:
        return None
    match = re.search(rf" (/.*/{re.escape(stem)}(?:-\w+)?\.so[.\d]*)$", maps, re.MULTILINE)
    return Path(match[1]) if match else None


def pytorch_copy(*patterns: str) -> Path | None:
    """The first file that a pattern matches, relative to the folder that holds PyTorch. Imports nothing."""
    spec = find_spec("torch")
    if spec is None or spec.origin is None:
        return None
    packages = Path(spec.origin).parent.parent
    return next((path for pattern in patterns for path in sorted(packages.glob(pattern))), None)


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
