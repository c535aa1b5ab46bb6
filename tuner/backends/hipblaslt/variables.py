"""The TENSILE_* variables, which change what the same build of hipBLASLt picks and launches."""

import hashlib
import os
import re
from urllib.parse import quote

# These only log, or are read only by Tensile's build scripts. Any other counts, since releases add new ones.
_WITHOUT_EFFECT = re.compile(
    r"TENSILE_(DB|BENCHMARK|ENABLE_MARKER|SOLUTION_SELECTION_TRACE|PROFILE|ARCHITECTURE|ROCM_\w+)"
)
_MOST_DIGEST_CHARS = 200  # what a Target's field holds
_HASH_CHARS = 16


def selection_variables() -> list[str]:
    """Those that are set, sorted, each as NAME=VALUE."""
    return sorted(
        quote(os.fsencode(f"{name}={value}"), safe="=")
        for name, value in os.environ.items()
        if name.startswith("TENSILE_") and not _WITHOUT_EFFECT.fullmatch(name)
    )


def with_variables(files_digest: str) -> str:
    """The digest and then the variables in plain text, so that they show wherever targets are compared."""
    text = " ".join([files_digest, *selection_variables()])
    if len(text) <= _MOST_DIGEST_CHARS:
        return text
    ending = f"... {hashlib.sha256(text.encode()).hexdigest()[:_HASH_CHARS]}"
    return text[: _MOST_DIGEST_CHARS - len(ending)] + ending
