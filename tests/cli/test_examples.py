"""Every `--help` ends with examples, and each of them parses."""

import shlex

import pytest
import typer

from gemmtune.cli.app import app

ROOT = typer.main.get_command(app)


def command_paths(command=ROOT, path=()):
    yield path
    for name in getattr(command, "commands", ()):
        yield from command_paths(command.get_command(None, name), (*path, name))


def parse(words):
    """Checks the options and their values without running anything. Returns the command's path."""
    command, path = ROOT, ()
    while hasattr(command, "commands"):
        # `jobs` alone is `jobs list`.
        name, *words = words if words[0] in command.commands else ["list", *words]
        command, path = command.get_command(None, name), (*path, name)
    command.make_context(name, words)
    return path


@pytest.mark.parametrize("path", list(command_paths()), ids=" ".join)
def test_help_ends_with_examples_that_parse(cli, path):
    _, heading, examples = cli(*path, "--help").stdout.partition("Examples:\n")
    assert heading
    shown = [parse(shlex.split(line)[1:]) for line in examples.splitlines()]
    assert any(each[: len(path)] == path for each in shown)
    assert max(map(len, examples.splitlines())) <= 100


@pytest.mark.parametrize("line", ["tune 8x8x8 --budgte 1", "tune 8x8x8 --budget soon", "jobs watch"])
def test_a_wrong_example_would_be_noticed(line):
    with pytest.raises(Exception, match=r"budgte|soon|job_id"):
        parse(line.split())
