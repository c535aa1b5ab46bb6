"""The list of commands. A command's module is imported only when that command is used."""

from pkgutil import resolve_name
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from gemmtune import __version__
from gemmtune.cli.examples import epilog

# In the order of `gemmtune --help`: the function or Typer in `gemmtune.cli`, and its line in that help.
_COMMANDS = {
    "run": ("run:run", "Run a command so that its PyTorch processes use tuned kernels."),
    "bench": ("bench:bench", "Measure whether a command is faster with tuned kernels."),
    "plan": ("plan:plan", "Say whether tuning is worth it, and what is cached. Needs no GPU."),
    "tune": ("tune:tune", "Find and store the fastest kernel for each problem."),
    "retune": ("retune:retune", "Tune another target's problems here, as after an upgrade."),
    "shapes": ("shapes:shapes", "Print the problems in logs, tables or model configs."),
    "list": ("list_:list_results", "List the stored results."),
    "show": ("show:show", "Show one result with its evidence and history."),
    "targets": ("targets:targets", "List the GPUs and library builds, with their workers and clients."),
    "compare": ("compare:compare", "Set two targets' results side by side."),
    "report": ("report:report", "Write the results and their plots as one HTML file."),
    "export": ("export:export", "Write a file that another tool loads, or a backup."),
    "import": ("import_:import_", "Restore a backup, or take another tool's winners as guesses."),
    "verify": ("verify:verify", "Check that stored results fit this machine's library."),
    "doctor": ("doctor:doctor", "Say what was found on this machine and what is missing."),
    "serve": ("serve:serve", "Serve results over HTTP, and tune what is missing."),
    "worker": ("worker:worker", "Run a service's jobs on this machine's GPUs."),
    "jobs": ("jobs:app", "List, submit, watch and cancel jobs."),
    "token": ("token:app", "Create, list and revoke the service's access tokens."),
    "quarantine": ("quarantine:quarantine", "Stop serving a result."),
    "rollback": ("quarantine:rollback", "Serve an earlier result again."),
    "prune": ("prune:prune", "Remove a target, a label or old history."),
}
# These run another command. Its options are its own, also where `--` is left out.
_WRAPPERS = ("run", "bench")
# Plain help starts faster than Rich's, and an argument quoted in an error is never taken for markup.
_PLAIN: dict[str, Any] = {"add_completion": False, "rich_markup_mode": None}


class _LazyCommands(TyperGroup):
    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in _COMMANDS:
            return None
        found = resolve_name(f"gemmtune.cli.{_COMMANDS[cmd_name][0]}")
        holder = typer.Typer(callback=lambda: None, **_PLAIN)  # the callback makes it a group
        if isinstance(found, typer.Typer):
            holder.add_typer(found, name=cmd_name)
        else:
            settings = {"allow_interspersed_args": cmd_name not in _WRAPPERS}
            holder.command(cmd_name, context_settings=settings)(found)
        group: Any = typer.main.get_command(holder)
        command = group.get_command(ctx, cmd_name)
        command.epilog = epilog(cmd_name)
        for name, subcommand in getattr(command, "commands", {}).items():
            subcommand.epilog = epilog(f"{cmd_name} {name}")
        return command

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in _COMMANDS.items()])


app = typer.Typer(
    cls=_LazyCommands,
    no_args_is_help=True,
    epilog=epilog(""),
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    **_PLAIN,
)
# Empty stand-ins give Typer the names, from which it suggests one after a typing mistake.
for _name in _COMMANDS:
    app.command(_name)(lambda: None)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"gemmtune {__version__}")
        raise typer.Exit


@app.callback()
def _gemmtune(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Find the fastest correct kernel for each GEMM, store it, and serve it."""
