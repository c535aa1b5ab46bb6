"""The TunableOp validators of the application's PyTorch.

PyTorch drops a whole file over one validator that differs, so we only ever copy them.
"""

import re
import subprocess
import sys
from collections.abc import Mapping
from importlib import metadata

from gemmtune.formats.exports.exporter import ExportOptions, NotExportable, UnsuitableFile, UsersFile
from gemmtune.formats.readers.tunableop import origin_of, parse_validator
from gemmtune.model import Target

_FIRST_WITH_CUBLASLT = (2, 14)
_REQUIRED = {
    "hipblaslt": ("PT_VERSION", "HIPBLASLT_VERSION", "GCN_ARCH_NAME", "ROCBLAS_VERSION"),
    "cublaslt": ("PT_VERSION", "CUBLASLT_VERSION", "CUDA_DEVICE"),
}
_ADVICE = "give a TunableOp results file from the application's PyTorch with --like or --merge"
_IMPORT_LIMIT_S = 300
_PRINT_VALIDATORS = """
import sys, torch
if not torch.cuda.is_available():
    sys.exit(f"PyTorch {torch.__version__} sees no GPU")
torch.cuda.set_device(int(sys.argv[1]))
for key, value in torch.cuda.tunable.get_validators():
    print(f"Validator,{key},{value}")
"""


def ask_installed_pytorch(device_index: int) -> UsersFile:
    """Its validators. A separate process is asked, so that PyTorch loads its own libraries and not ours."""
    try:
        answer = subprocess.run(
            [sys.executable, "-P", "-c", _PRINT_VALIDATORS, str(device_index)],
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_IMPORT_LIMIT_S,
        )
    except subprocess.TimeoutExpired as error:
        raise NotExportable(
            f"the installed PyTorch did not start in {_IMPORT_LIMIT_S} s; {_ADVICE}"
        ) from error
    if answer.returncode:
        why = answer.stderr.strip().rpartition("\n")[2] or f"exit status {answer.returncode}"
        raise NotExportable(
            f"TunableOp needs validators, and no installed PyTorch gives them ({why}); {_ADVICE}"
        )
    return UsersFile("the installed PyTorch", answer.stdout)


def validators_for(target: Target, options: ExportOptions) -> dict[str, str]:
    """From the user's files, or else the installed PyTorch. Refused if they contradict the target."""
    sources = [file for file in options.files if any(map(parse_validator, file.lines))]
    if not sources and options.ask_pytorch:
        sources = [options.ask_pytorch()]
    if not sources:
        raise NotExportable(
            "TunableOp needs PyTorch's validators: supply a results file that begins with its Validator lines"
        )
    validators: dict[str, str] = {}
    for source in sources:
        for key, value in filter(None, map(parse_validator, source.lines)):
            if validators.setdefault(key, value) != value:
                raise source.refusal(
                    f"has the validator {key} {value!r} after {validators[key]!r}; "
                    "one file can only serve one build of PyTorch"
                )
    _check(validators, target, " and ".join(source.name for source in sources))
    return validators


def pytorch_version(validators: Mapping[str, str]) -> tuple[int, int]:
    match = re.match(r"(\d{1,4})\.(\d{1,4})\.\d", validators.get("PT_VERSION", ""))
    if not match:
        raise NotExportable("the validator PT_VERSION is missing, or is not a version such as 2.9.1")
    return int(match[1]), int(match[2])


def other_installed_release(validators: Mapping[str, str]) -> str | None:
    """The installed PyTorch's release, if the validators are not for it. Imports nothing."""
    try:
        installed = metadata.version("torch")
    except metadata.PackageNotFoundError:
        return None
    return None if re.findall(r"\d+", installed)[:3] == validators["PT_VERSION"].split(".") else installed


def _as_number(version: str) -> str:
    """Up to 2.4 PyTorch wrote hipBLASLt's version as 0.6.0, where the library itself says 600."""
    match = re.fullmatch(r"(\d{1,4})\.(\d{1,3})\.(\d{1,2})", version)
    return str(int(match[1]) * 100_000 + int(match[2]) * 100 + int(match[3])) if match else version


def _check(validators: Mapping[str, str], target: Target, source: str) -> None:
    for_rocm = "GCN_ARCH_NAME" in validators or "HIPBLASLT_VERSION" in validators
    if target.backend == "cublaslt" and not for_rocm and pytorch_version(validators) < _FIRST_WITH_CUBLASLT:
        raise NotExportable(
            f"on NVIDIA GPUs TunableOp takes kernels from PyTorch 2.14 on, and {source} is of "
            f"{validators['PT_VERSION']}; use gemmtune.integrations.torch instead"
        )
    missing = [key for key in _REQUIRED[target.backend] if key not in validators]
    if target.backend == "hipblaslt" and not validators.keys() & {"HIP_VERSION", "ROCM_VERSION"}:
        missing.append("HIP_VERSION")
    if missing:
        raise UnsuitableFile(
            f"{source} lacks the validators {', '.join(missing)}, so it is incomplete or not for {target}"
        )
    origin = origin_of(validators)
    contradictions = [
        f"{name} {theirs!r}, not {ours!r}"
        for name, theirs, ours in (
            ("architecture", origin.arch, target.arch),
            ("device", origin.device_name or target.device_name, target.device_name),
            ("library version", _as_number(origin.version or ""), target.version),
            ("library revision", origin.revision or "", target.revision),
        )
        if theirs != ours
    ]
    if contradictions:
        raise UnsuitableFile(
            f"the validators of {source} contradict the target {target.id}: they have "
            f"{'; '.join(contradictions)}. Tune where that PyTorch runs, or use the target's own"
        )
