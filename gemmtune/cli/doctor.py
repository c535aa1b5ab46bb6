"""`gemmtune doctor`: what this machine has, and what it lacks."""

import platform
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from gemmtune import __version__
from gemmtune.cli.options import DbOption, JsonOption, ServerOption, TokenOption
from gemmtune.cli.output import print_json
from gemmtune.cli.store import chosen_server, open_store
from gemmtune.cli.tables import print_table
from gemmtune.errors import GemmtuneError
from gemmtune.units import counted

if TYPE_CHECKING:
    from gemmtune.cli.probe import Finding
    from gemmtune.model import Target, TargetSummary

# Each distribution, what needs it, and how to get it.
_OPTIONAL = (
    ("torch", "the PyTorch integration", "install the PyTorch build for your GPU"),
    ("psycopg", "PostgreSQL", "install gemmtune with its `postgres` extra"),
    ("ray", "`tune --ray`", "install gemmtune with its `ray` extra"),
)


def doctor(
    timeout_s: Annotated[
        float,
        typer.Option("--timeout", min=0.1, max=3600, metavar="SECONDS", help="How long a library may take."),
    ] = 60,
    db: DbOption = None,
    server: ServerOption = None,
    token: TokenOption = None,
    as_json: JsonOption = False,
) -> None:
    """Say what was found on this machine and what is missing.

    The exit status is 1 if something that is present does not work.
    """
    from concurrent.futures import ThreadPoolExecutor

    from gemmtune.cli.probe import AUTO, Finding, probe
    from gemmtune.tuner.devices import GPU_KINDS

    versions = (
        f"{__version__} on Python {platform.python_version()}, {platform.system()} {platform.machine()}"
    )
    findings = [Finding(check="gemmtune", status="ok", detail=versions)]
    with ThreadPoolExecutor() as pool:
        for found in pool.map(lambda kind: probe(kind, timeout_s), (*GPU_KINDS, "cpu", AUTO)):
            findings += found
    targets = list(dict.fromkeys(finding.target for finding in findings if finding.target))
    findings += [*_packages(), *_stored(db, server, token, targets)]
    if as_json:
        for finding in findings:
            print_json(finding)
    else:
        print_table(
            {
                "check": each.check,
                "status": each.status,
                "found": "; ".join(filter(None, (each.detail, each.cure))),
            }
            for each in findings
        )
    if any(finding.status == "failed" for finding in findings):
        raise typer.Exit(1)


def _packages() -> Iterator["Finding"]:
    from importlib import metadata

    from gemmtune.cli.probe import Finding

    for name, use, cure in _OPTIONAL:
        try:
            yield Finding(check=name, status="ok", detail=metadata.version(name))
        except metadata.PackageNotFoundError:
            yield Finding(check=name, status="missing", detail=f"only {use} needs it", cure=cure)


def _stored(
    db: str | None, server: str | None, token: str | None, local: Sequence["Target"]
) -> Iterator["Finding"]:
    from gemmtune.cli.probe import Finding

    check = "server" if chosen_server(db, server) else "database"
    try:
        with open_store(db, server, token, create=True) as store:
            summaries = [summary for summary in store.targets.summaries() if summary.results]
            total = counted(sum(summary.results for summary in summaries), "result")
            yield Finding(check=check, status="ok", detail=f"{store.location}, with {total}")
    except (GemmtuneError, OSError) as error:
        yield Finding(check=check, status="failed", detail=str(error))
        return
    for target in [target for target in local if target.backend != "cpu"] or local:
        yield _coverage(target, summaries)


def _coverage(target: "Target", summaries: Sequence["TargetSummary"]) -> "Finding":
    from gemmtune.cli.probe import Finding

    same_device = [summary for summary in summaries if summary.target.device_name == target.device_name]
    if own := next((summary for summary in same_device if summary.target == target), None):
        return Finding(check="results", status="ok", detail=f"{own.results:,} for {target.id}")
    if not same_device:
        cure = "`gemmtune tune SHAPE|FILE` makes some"
        return Finding(check="results", status="missing", detail=f"none for {target.id}", cure=cure)
    other = max(same_device, key=lambda summary: summary.results)
    differences = "; ".join(target.differences(other.target))
    detail = f"none for {target.id}, but {other.results:,} for {other.target.id}, which has {differences}"
    return Finding(
        check="results", status="missing", detail=detail, cure="`gemmtune retune` carries them over"
    )
