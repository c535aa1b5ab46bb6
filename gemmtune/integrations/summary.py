"""What happened to an application's matrix products, as the lines that end its run."""

from collections.abc import Iterator, Mapping

from gemmtune.client.stats import Stats
from gemmtune.units import counted

_REASONS = {
    "stale": "it was tuned for another library build or GPU",
    "unknown": "this library has no such kernel",
    "renamed": "the kernel is from another version of its library or provider",
    "unavailable": "the provider is missing here; `gemmtune doctor` says why",
    "uncompiled": "the kernel was not compiled yet",
    "damaged": "the kernel's compiled file was damaged",
    "unsupported": "the library does not support the kernel here",
    "alignment": "the kernel needs better aligned operands",
    "workspace": "the kernel needs more workspace",
    "unverified": "the kernel was never checked",
    "launch_failed": "the library refused the launch",
    "lossy_reduction": "PyTorch's settings forbid the kernel's way of summing",
    "split_k": "PyTorch's settings forbid splitting K",
    "tunableop": "TunableOp is choosing the kernels",
    "overridden": "another library has replaced PyTorch's operators",
    "batch_invariant": "vLLM's results are to be the same at every batch size",
    "exact_gelu": "PyTorch's GELU is exact on the CPU, and the kernel's is not",
    "unraced": "PyTorch's use_fast_accum was not raced; `tune --force` beside PyTorch does that",
    "named_tensor": "an operand has named dimensions",
    "overlap": "the output overlaps an input",
    "eager": "outside a graph, the gain did not pay for the host's time",
    "no_client": "gemmtune could not open the device or the results",
    "no_workspace": "the stream had no workspace",
}
_FALLBACK_REASONS = {
    **{name: _REASONS[name] for name in ("unavailable", "uncompiled", "damaged")},
    "unknown": "this version of the provider has no such kernel",
    "renamed": "it was tuned with another version; `gemmtune tune` does it again",
    "unsupported": "the provider does not support the kernel here",
    "launch_failed": "the launch failed",
}
_MOST_KINDS = 8


def summary_lines(stats: Stats, where: str = "") -> list[str]:
    refused, untunable = sum(stats.rejections.values()), sum(stats.untunable.values())
    reasons = {f"{name}: {_REASONS.get(name, name)}": calls for name, calls in stats.rejections.items()}
    width = len(f"{stats.calls:,}") + 2
    lines = [
        f"gemmtune saw {counted(stats.calls, 'matrix product')}{where and f' in {where}'}:",
        f"{stats.tuned:{width},} ran a tuned kernel",
        f"{stats.kept_default:{width},} kept the default, as nothing was faster",
        f"{stats.misses:{width},} missed, as they are not tuned yet",
        f"{refused:{width},} were refused",
        *_details(reasons, width),
        f"{untunable:{width},} cannot be tuned",
        *_details(stats.untunable, width),
    ]
    if stats.fallbacks:
        fell_back = counted(sum(stats.fallbacks.values()), "call")
        lines.append(f"Of these, {fell_back} fell back on the library, as a faster kernel could not be used:")
        lines += _details({_explained(name): calls for name, calls in stats.fallbacks.items()}, width)
    if stats.pauses:
        lines.append(
            "There were more: eager calls went straight to PyTorch, uncounted, while tuning could not speed "
            "them up. Graph captures are always seen."
        )
    return lines if stats.calls else ["gemmtune saw no matrix product."]


def _explained(fallback: str) -> str:
    """`fallback` is a provider and a reason, such as `triton: renamed`."""
    reason = fallback.rpartition(": ")[2]
    why = _FALLBACK_REASONS.get(reason) or _REASONS.get(reason)
    return f"{fallback} ({why})" if why else fallback


def _details(calls_by_kind: Mapping[str, int], width: int) -> Iterator[str]:
    ordered = sorted(calls_by_kind.items(), key=lambda item: -item[1])
    if rest := ordered[_MOST_KINDS:]:
        ordered[_MOST_KINDS:] = [("of other kinds", sum(calls for _, calls in rest))]
    return (f"{calls:{width + 4},} {kind}" for kind, calls in ordered)
