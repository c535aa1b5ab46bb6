"""Telling apart the compilers and templates that would turn one name into different binaries."""

import re
from functools import cache
from pathlib import Path

from gemmtune.errors import DeviceUnavailable
from gemmtune.tuner.backends.loading import file_digest, package_folder

_OLDEST_TRITON = (3, 5)
_SOURCES = ("architectures", "compiler", "parameters", "template", "template_parts", "variant")


@cache
def current_build() -> str:
    """Triton's version and a digest of the template. Raises DeviceUnavailable.

    The version is read from a file, since importing Triton would cost every application a second.
    """
    folder = package_folder("triton")
    text = (folder / "__init__.py").read_text() if folder else ""
    if not (match := re.search(r"""^__version__ = ['"]((\d+)\.(\d+)[\w.+]*)""", text, re.MULTILINE)):
        raise DeviceUnavailable("Triton is not installed; install gemmtune with its `triton` extra")
    if (int(match[2]), int(match[3])) < _OLDEST_TRITON:
        raise DeviceUnavailable(f"Triton {match[1]} is older than {'.'.join(map(str, _OLDEST_TRITON))}")
    return f"{match[1]}-{file_digest(*(Path(__file__).with_name(f'{name}.py') for name in _SOURCES))[:8]}"
