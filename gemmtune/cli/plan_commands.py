"""The commands that a plan prints, ready to paste. They repeat the options that were typed for `plan`."""

import os
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from pathlib import Path

from typer import Context

from gemmtune.cli.options.effort import EffortOptions, SearchOptions
from gemmtune.cli.options.store import StoreOptions
from gemmtune.cli.options.workload import InputOptions, ProblemOptions
from gemmtune.cli.output import printable
from gemmtune.planning.situation import Situation


def _names_in(*groups: type) -> set[str]:
    return {field.name for group in groups for field in fields(group)}


_STORE = _names_in(StoreOptions)
_EFFORT = _names_in(SearchOptions, EffortOptions)
_WORKLOAD = _names_in(InputOptions, ProblemOptions) - {"sources"}
# The only options of a workload that also apply to --traffic.
_TRAFFIC = {"table", "fp8"}


@dataclass(frozen=True, slots=True)
class Commands:
    tune: str
    tune_traffic: str
    bench: str


def next_commands(context: Context, situation: Situation) -> Commands:
    given = context.params
    store_and_effort = _STORE | _EFFORT

    def tuning(sources: Iterable[str], reading: set[str]) -> str:
        files = map(_source, sources)
        if situation.uses_workers and situation.target:
            options = [*_typed(context, reading | store_and_effort), "--target", situation.target.id]
            return _command("jobs", "submit", *files, *options, "--wait")
        options = [*_typed(context, reading | store_and_effort | {"total_budget_s"})]
        return _command("tune", *files, *options, *_device(context, situation))

    return Commands(
        tune=tuning(given["sources"], _WORKLOAD),
        tune_traffic=tuning(given["traffic"] or (), _TRAFFIC),
        bench=_command("bench", *_typed(context, _STORE | {"workspace_bytes"}), "--", "python", "app.py"),
    )


def _source(argument: str) -> str:
    if argument == "-" or Path(argument).is_fifo():  # `plan` has used up what was piped in
        return "FILE"
    return f"./{argument}" if argument.startswith("-") else argument


def _device(context: Context, situation: Situation) -> list[str]:
    if context.params["any_gpu"]:
        return []
    if context.params["target"] and situation.is_cpu:  # `tune` would prefer a GPU
        return ["--device", "cpu"]
    return list(_typed(context, {"device"}))


def _typed(context: Context, names: set[str]) -> Iterator[str]:
    """The words for those of these options that were on the command line."""
    for option in context.command.params:
        name = str(option.name)
        source = context.get_parameter_source(name)
        if name not in names or source is None or source.name != "COMMANDLINE":
            continue
        value = context.params[name]
        if isinstance(value, bool):
            yield option.opts[0] if value else option.secondary_opts[0]
        else:
            text = str(value).removesuffix(".0") if isinstance(value, float) else str(value)
            yield from (option.opts[0], _without_secret(name, text))


def _without_secret(name: str, text: str) -> str:
    if name == "token":
        return "TOKEN"
    if name == "server" and ("@" in text or "?" in text):
        return "URL"
    if name == "db":
        # Imported here, as a plan for a service needs no SQLAlchemy.
        from gemmtune.cache.location import describe, parse_location

        url = parse_location(text, make_folder=False)
        return text if url.drivername == "sqlite" else describe(url)
    return text


def _command(*words: str) -> str:
    return " ".join(map(_quoted, ("gemmtune", *words)))


def _quoted(word: str) -> str:
    """What cannot be printed is spelled out in the shell's `$'...'`."""
    if printable(word) == word:
        return shlex.quote(word)
    spelled = (chr(byte) if bytes([byte]).isalnum() else f"\\x{byte:02x}" for byte in os.fsencode(word))
    return f"$'{''.join(spelled)}'"
