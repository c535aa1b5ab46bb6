"""Opening each source, and merging what they hold."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path

from gemmtune.formats.readers import huggingface, lists
from gemmtune.formats.readers.content import read_content
from gemmtune.formats.readers.counts import FileCounter, WorkloadCounter
from gemmtune.formats.readers.errors import Unreadable
from gemmtune.formats.readers.limits import MAX_PROBLEMS, Limits
from gemmtune.formats.readers.model_config import Config
from gemmtune.formats.readers.models import locations
from gemmtune.formats.readers.options import ReadOptions
from gemmtune.formats.readers.parsed import ParsedGemm, Reading
from gemmtune.formats.readers.text import ByteStream, read_text
from gemmtune.formats.readers.workload import Workload
from gemmtune.model import explain
from gemmtune.model.dtypes import is_fp8

Source = str | Path | ByteStream


def read_workload(
    *sources: Source,
    options: ReadOptions | None = None,
    max_bytes: int | None = None,
    max_problems: int = MAX_PROBLEMS,
) -> Workload:
    """The problems in all the sources, merged. Raises Unreadable if there are none.

    A `str` is a command-line argument: a shape, `-` for standard input, a path or a model id.
    `max_bytes` applies to each source after unpacking.
    """
    return read_within(Limits(max_bytes=max_bytes, max_problems=max_problems), sources, options)


def read_within(limits: Limits, sources: Iterable[Source], options: ReadOptions | None) -> Workload:
    """As `read_workload`, with all the limits."""
    total = WorkloadCounter(limits.max_problems)
    for source in sources:
        counter = FileCounter(total, Reading(options or ReadOptions(), _name(source)))
        try:
            _read_source(source, counter, limits)
            counter.close()
        except Unreadable as error:
            raise type(error)(f"{counter.reading.name}: {error}") from None
    workload = total.workload()
    if options:
        workload = replace(workload, notes=(*workload.notes, *_unused_options(options, workload)))
    if not workload.demands:
        raise Unreadable(_why_empty(workload))
    if options and options.scales and not any(is_fp8(each.problem.a_type) for each in workload.demands):
        raise Unreadable("--scales is for fp8 problems, and there are none; add --dtype fp8")
    return workload


def _unused_options(options: ReadOptions, workload: Workload) -> Iterator[str]:
    if huggingface.FORMAT not in workload.formats:
        for name, gpus in (("tp", max(options.tp_sizes)), ("ep", options.ep)):
            if gpus > 1:
                yield f"--{name} is not used: it splits the layers of a model config, and there is none"
        if options.head_tokens:
            yield "--head-tokens is not used: it is for a model config, and there is none"
    if options.groups and all(demand.problem.groups != options.groups for demand in workload.demands):
        yield "--groups is not used: it is for shapes and plain lists that name no groups"


def _name(source: Source) -> str:
    if isinstance(source, str | Path):
        return "standard input" if source == "-" else str(source)
    return "input"


def _why_empty(workload: Workload) -> str:
    # Where lines are quoted, the shares would only say the same again.
    shown = replace(workload, untunable=()) if workload.skipped_lines("not supported") else workload
    reasons = [line.strip() for line in shown.report(examples=2)]
    if not (workload.skipped_lines("not supported") or workload.untunable):
        reasons.append("gemmtune reads GEMM logs, traces, tables, model configs, and lists headed m,n,k")
    return " ".join(line if line.endswith((":", ".")) else f"{line}." for line in reasons)


def _read_source(source: Source, counter: FileCounter, limits: Limits) -> None:
    if isinstance(source, str) and lists.is_shape(source):
        try:
            counter.add([ParsedGemm("shapes", lists.parse_shape(source, counter.reading.options))], 1, source)
        except ValueError as error:
            raise Unreadable(explain(error)) from None
        return
    try:
        if configs := _model_configs(source, counter.reading, limits):
            for config in configs:
                for place, quoted, parsed in huggingface.read_config(config, counter.reading):
                    counter.add([parsed], place, quoted)
        else:
            with _open(source) as stream:
                read_content(read_text(stream, limits), counter, limits)
    except FileNotFoundError:
        raise Unreadable("there is no such file, and it is not a shape such as 4096x128x4096") from None
    except OSError as error:
        raise Unreadable(error.strerror or str(error)) from None


def _model_configs(source: Source, reading: Reading, limits: Limits) -> list[Config]:
    """Those of a folder or a model id. A stream, as all uploads are, is never either."""
    if source == "-" or not isinstance(source, str | Path):
        return []
    if Path(source).is_dir():
        return locations.configs_in_folder(Path(source), reading, limits)
    if isinstance(source, str) and locations.is_model_id(source):
        return locations.configs_on_hub(source, reading, limits)
    return []


def _open(source: Source) -> AbstractContextManager[ByteStream]:
    if source == "-":
        return nullcontext(sys.stdin.buffer)
    if not isinstance(source, str | Path):
        return nullcontext(source)
    return Path(source).open("rb")
