"""The formats, and making a file in one of them."""

from collections.abc import Iterator
from dataclasses import dataclass

from gemmtune.formats.exports.aiter import Aiter
from gemmtune.formats.exports.exporter import Exporter, ExportOptions, NotExportable
from gemmtune.formats.exports.jsonl import format_records
from gemmtune.formats.exports.migraphx import Migraphx
from gemmtune.formats.exports.override import Override
from gemmtune.formats.exports.report import Export
from gemmtune.formats.exports.selection import Selection
from gemmtune.formats.exports.store import Store
from gemmtune.formats.exports.tunableop import TunableOp
from gemmtune.model import Backend, Target
from gemmtune.model.listing import MAX_PAGE
from gemmtune.tuner.backends.protocols import Library


@dataclass(frozen=True, slots=True)
class Format:
    """`consumer` is None for our own format. With `needs_file`, a service needs a file of the user's."""

    summary: str
    filename: str
    usage: str
    backends: tuple[Backend, ...]
    consumer: type[Exporter] | None
    needs_file: bool = False


FORMATS = {
    "jsonl": Format(
        summary="Everything, as a backup",
        filename="gemmtune.jsonl",
        usage="Restore it with `gemmtune import`.",
        backends=("hipblaslt", "cublaslt", "cpu"),
        consumer=None,
    ),
    "tunableop": Format(
        summary="PyTorch TunableOp",
        filename="tunableop_results0.csv",
        usage="Set PYTORCH_TUNABLEOP_ENABLED=1 and PYTORCH_TUNABLEOP_TUNING=0. PyTorch adds the GPU's number "
        "to PYTORCH_TUNABLEOP_FILENAME: given tuned.csv, GPU 0 reads tuned0.csv.",
        backends=("hipblaslt", "cublaslt"),
        consumer=TunableOp,
        needs_file=True,
    ),
    "hipblaslt-override": Format(
        summary="hipBLASLt override file",
        filename="hipblaslt_override.txt",
        usage="Name it in HIPBLASLT_TUNING_OVERRIDE_FILE.",
        backends=("hipblaslt",),
        consumer=Override,
    ),
    "aiter": Format(
        summary="AITER GEMM table",
        filename="bf16_tuned_gemm.csv",
        usage="Name it in AITER_CONFIG_GEMM_BF16. It then replaces the tables that AITER ships.",
        backends=("hipblaslt",),
        consumer=Aiter,
    ),
    "migraphx": Format(
        summary="MIGraphX problem cache",
        filename="problem_cache.json",
        usage="Name it in MIGRAPHX_PROBLEM_CACHE when you compile the model.",
        backends=("hipblaslt",),
        consumer=Migraphx,
    ),
}


def format_named(name: str) -> Format:
    if name not in FORMATS:
        raise NotExportable(f"{name[:40]!r} is not a format; use one of {', '.join(FORMATS)}")
    return FORMATS[name]


def export_backup(store: Store, target: Target | None = None) -> Iterator[str]:
    """The lines of a `jsonl` file, for one target or for all."""
    yield from format_records(store.backup.dump(target.id if target else None))
    yield from format_records(
        guess for guess in store.guesses.all() if target is None or guess.backend == target.backend
    )


def export_rows(
    store: Store, name: str, target: Target, options: ExportOptions, library: Library | None = None
) -> Export:
    """A file for another tool. `library` confirms each row, if it is the target's."""
    chosen = format_named(name)
    if chosen.consumer is None or target.backend not in chosen.backends:
        suitable = ", ".join(other for other, each in FORMATS.items() if target.backend in each.backends)
        raise NotExportable(f"{name} cannot hold the results of {target}; use {suitable}")
    results = list(store.results.current(target.id, allow_unverified=True))
    withdrawn = [result for result in store.results.withdrawn(MAX_PAGE) if result.target == target]
    # With every result quarantined the file is still written, so that an earlier one stops being used.
    if not results and not withdrawn:
        raise NotExportable(
            f"there are no results for {target}; run `gemmtune tune` or `gemmtune retune` there"
        )
    consumer = chosen.consumer(target, options)
    own_library = library if library and library.target == target else None
    selection = Selection(consumer, options, own_library, withdrawn, store.results.get)
    selection.fill(results)
    replaced = len(selection.rows.keys() & consumer.entries.keys())
    return Export(
        format=name,
        target=target,
        confirmed=own_library is not None,
        rows=len(selection.rows),
        kept=len(consumer.entries) - replaced - len(selection.removed),
        replaced=replaced,
        left_out=tuple(dict.fromkeys(selection.left_out)),
        warnings=(*consumer.warnings, *selection.warnings),
        text=consumer.text(selection.rows, selection.removed),
    )
