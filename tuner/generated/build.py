"""Telling apart the compilers and templates that would turn one name into different binaries."""

import re
from functools import cache
from pathlib import Path

from gemmtune.errors import DeviceUnavailable
from gemmtune.tuner.backends.loading import file_digest, package_folder

_OLDEST_TRITON, _OLDEST_FOR_LOADERS = (3, 5), (3, 6)
_SOURCES = (
    "architectures", "compiler", "hopper_layouts", "hopper_parts", "hopper_template", "parameters",
    "ptx_edits", "template", "template_groups", "template_parts", "template_shared", "variant",
)  # fmt: skip


@cache
def current_build() -> str:
    """Triton's version and a digest of the templates. Raises DeviceUnavailable."""
    version, release = _triton_version()
    if release < _OLDEST_TRITON:
        raise DeviceUnavailable(f"Triton {version} is older than {'.'.join(map(str, _OLDEST_TRITON))}")
    return f"{version}-{file_digest(*(Path(__file__).with_name(f'{name}.py') for name in _SOURCES))[:8]}"


@cache
def can_compile_loaders() -> bool:
    return _triton_version()[1] >= _OLDEST_FOR_LOADERS


def _triton_version() -> tuple[str, tuple[int, int]]:
    """It is read from a file, since importing Triton would cost every application a second."""
    folder = package_folder("triton")
    text = (folder / "__init__.py").read_text() if folder else ""
    if not (match := re.search(r"""^__version__ = ['"]((\d+)\.(\d+)[\w.+]*)""", text, re.MULTILINE)):
        raise DeviceUnavailable("Triton is not installed; install gemmtune with its `triton` extra")
    return match[1], (int(match[2]), int(match[3]))
