from dataclasses import dataclass
from typing import Annotated

import pytest
from typer import Option, Typer

from gemmtune.cli.options.effort import EffortOptions, SearchOptions
from gemmtune.cli.options.groups import expand_groups
from gemmtune.model import Settings


@dataclass(frozen=True)
class Inner:
    size: Annotated[int, Option(envvar="GEMMTUNE_SIZE")] = 1


@dataclass(frozen=True)
class Outer:
    inner: Inner
    label: str = "none"


def test_a_command_gets_its_groups_built_from_options_variables_and_defaults(monkeypatch):
    app, received = Typer(), []

    @app.command()
    @expand_groups
    def command(name: str, outer: Outer) -> None:
        received.append((name, outer))

    monkeypatch.setenv("GEMMTUNE_SIZE", "3")
    app(["first"], standalone_mode=False)
    app(["second", "--size", "4", "--label", "big"], standalone_mode=False)
    assert received == [("first", Outer(Inner(3), "none")), ("second", Outer(Inner(4), "big"))]


def test_two_options_with_one_name_are_refused():
    def command(outer: Outer, size: int = 2) -> None: ...

    with pytest.raises(ValueError, match="duplicate parameter name: 'size'"):
        expand_groups(command)


@pytest.mark.parametrize(
    ("budget_s", "total_budget_s", "exhaustive", "settings"),
    [
        (None, None, False, Settings()),
        (5, 60, False, Settings(budget_s=5)),
        (None, 1, False, Settings(budget_s=1)),
        (5, 1, True, Settings(exhaustive=True)),
    ],
)
def test_the_budget_is_cut_to_the_total_and_ignored_when_exhaustive(
    budget_s, total_budget_s, exhaustive, settings
):
    effort = EffortOptions(SearchOptions(budget_s), exhaustive=exhaustive).effort(total_budget_s)
    assert (effort.settings, effort.quick_sweeps) == (settings, budget_s is None)
