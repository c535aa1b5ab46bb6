"""The export formats, and making the text of a file in one of them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from gemmtune.formats.exports.aiter import Aiter
from gemmtune.formats.exports.exporter import Exporter, ExportOptions, NotExportable
from gemmtune.formats.exports.jsonl import format_records
from gemmtune.formats.exports.migraphx import Migraphx
from gemmtune.formats.exports.override import Override
from gemmtune.formats.exports.report import Export
from gemmtune.formats.exports.rocblas_rows import delegation_warnings
from gemmtune.formats.exports.row_checks import Gpu, RowChecks
from gemmtune.formats.exports.selection import RowSelector
from gemmtune.formats.exports.sharing import Sharing
from gemmtune.formats.exports.tunableop import TunableOp
from gemmtune.model import Backend, Target
from gemmtune.model.store import Store
from gemmtune.model.target import match_target


@dataclass(frozen=True, slots=True)
class Format:
    """`exporter` is None for the backup. `needs_file`: a service cannot write it without an upload."""

    summary: str
    filename: str
    usage: str
    backends: tuple[Backend, ...]
    exporter: type[Exporter] | None
    needs_file: bool = False

    @property
    def needs_confirming(self) -> bool:
        """Whether a row that does not fit makes the tool's output wrong."""
        return self.exporter is not None and not self.exporter.falls_back


FORMATS = {
    "jsonl": Format(
        summary="Everything, as a backup",
        filename="gemmtune.jsonl",
        usage="Restore it with `gemmtune import`.",
        backends=("hipblaslt", "cublaslt", "cpu"),
        exporter=None,
    ),
    "tunableop": Format(
        summary="PyTorch TunableOp",
        filename="tunableop_results0.csv",
        usage="Set PYTORCH_TUNABLEOP_ENABLED=1 and PYTORCH_TUNABLEOP_TUNING=0. PyTorch adds the GPU's number "
        "to PYTORCH_TUNABLEOP_FILENAME: given tuned.csv, GPU 0 reads tuned0.csv.",
        backends=("hipblaslt", "cublaslt"),
        exporter=TunableOp,
        needs_file=True,
    ),
    "hipblaslt-override": Format(
        summary="hipBLASLt override file",
        filename="hipblaslt_override.txt",
        usage="Name it in HIPBLASLT_TUNING_OVERRIDE_FILE.",
        backends=("hipblaslt",),
        exporter=Override,
    ),
    "aiter": Format(
        summary="AITER GEMM table",
        filename="bf16_tuned_gemm.csv",
        usage="Name it in AITER_CONFIG_GEMM_BF16. It then replaces the tables that AITER ships.",
        backends=("hipblaslt",),
        exporter=Aiter,
    ),
    "migraphx": Format(
        summary="MIGraphX problem cache",
        filename="problem_cache.json",
        usage="Name it in MIGRAPHX_PROBLEM_CACHE when you compile the model.",
        backends=("hipblaslt",),
        exporter=Migraphx,
    ),
}


def format_named(name: str) -> Format:
    if name not in FORMATS:
        raise NotExportable(f"{name[:40]!r} is not a format; use one of {', '.join(FORMATS)}")
    return FORMATS[name]


def export(
    store: Store, name: str, target: Target | None, options: ExportOptions, gpu: Gpu | None = None
) -> Export | Iterator[str]:
    """A file for another tool, or the lines of a backup.

    With no target, a backup covers all targets, and another format takes the only one that there is.
    `gpu` confirms and checks each row, if it is the target's.
    """
    if format_named(name).exporter is None:
        return export_backup(store, target, options.label)
    return _export_rows(store, name, target or match_target(store.targets.all(), None), options, gpu)


def export_backup(store: Store, target: Target | None = None, label: str | None = None) -> Iterator[str]:
    """The lines of a `jsonl` file, for one target or for all. Guesses have no label."""
    yield from format_records(store.backup.dump(target.id if target else None, label=label))
    if label is None:
        yield from format_records(
            guess for guess in store.guesses.all() if target is None or guess.backend == target.backend
        )


def _export_rows(store: Store, name: str, target: Target, options: ExportOptions, gpu: Gpu | None) -> Export:
    chosen = format_named(name)
    if chosen.exporter is None or target.backend not in chosen.backends:
        suitable = ", ".join(other for other, each in FORMATS.items() if target.backend in each.backends)
        raise NotExportable(f"{name} cannot hold the results of {target}; use {suitable}")
    current = store.results.current(target.id, allow_unverified=True, label=options.label)
    results = list(map(Sharing().shrink, current))
    withdrawn = list(store.results.withdrawn_on(target.id))
    # With every result quarantined the file is still written, so that an earlier one stops being used.
    if not results and not withdrawn:
        labelled = f" with the label {options.label!r}" if options.label else ""
        raise NotExportable(
            f"there are no results{labelled} for {target}; run `gemmtune tune` or `gemmtune retune` there"
        )
    exporter = chosen.exporter(target, options)
    checks = RowChecks(exporter, gpu) if gpu and gpu.target == target else None
    selector = RowSelector(exporter, options, checks, store.results.get)
    selector.select(results, withdrawn)
    if selector.rows and checks is None and chosen.needs_confirming and not options.allow_unconfirmed:
        raise NotExportable(
            f"no GPU here can confirm the rows for {target}, and with {name} a row that does not fit gives "
            "wrong output without an error. Run `gemmtune export` on such a GPU, with --server if a service "
            "holds the results. Or accept the risk with --allow-unconfirmed "
            "(allow_unconfirmed=true over HTTP, or the checkbox on the web page)"
        )
    replaced = len(selector.rows.keys() & exporter.merged_rows.keys())
    return Export(
        format=name,
        target=target,
        confirmed=checks is not None,
        rows=len(selector.rows),
        kept=len(exporter.merged_rows) - replaced - len(selector.removed),
        replaced=replaced,
        left_out=tuple(dict.fromkeys(selector.left_out)),
        warnings=(
            *exporter.warnings(selector.rows),
            *_variables_to_set(target),
            *delegation_warnings(target, selector.rows.values()),
            *selector.warnings,
        ),
        text=exporter.render(selector.rows, selector.removed),
    )


def _variables_to_set(target: Target) -> list[str]:
    """A target's digest names the variables that it was tuned with. No file can record them."""
    if variables := " ".join(re.findall(r"TENSILE_\w+=\S*", target.build_digest)):
        return [
            f"run the application with {variables} too, and no other such variable: they decide which "
            "kernels hipBLASLt lists, and how it runs them"
        ]
    return []
