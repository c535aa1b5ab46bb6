"""The list of commands, in the order of `gemmtune --help`."""

from typing import Annotated

import typer

from gemmtune import __version__
from gemmtune.cli import (
    doctor,
    export,
    import_,
    jobs,
    list_,
    quarantine,
    report,
    retune,
    serve,
    shapes,
    show,
    token,
    tune,
    verify,
    worker,
)

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    # Plain help starts faster, and never reads an argument that it quotes as markup.
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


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


app.command("tune")(tune.tune)
app.command("retune")(retune.retune)
app.command("shapes")(shapes.shapes)
app.command("import")(import_.import_)
app.command("export")(export.export)
app.command("serve")(serve.serve)
app.command("worker")(worker.worker)
app.add_typer(jobs.app, name="jobs")
app.command("list")(list_.list_results)
app.command("show")(show.show)
app.command("quarantine")(quarantine.quarantine)
app.command("rollback")(quarantine.rollback)
app.add_typer(token.app, name="token")
app.command("report")(report.report)
app.command("verify")(verify.verify)
app.command("doctor")(doctor.doctor)

# Left to itself, the list in `--help` cuts a long first sentence short instead of wrapping it.
for _command in app.registered_commands:
    _command.short_help = (_command.callback.__doc__ or "").partition("\n")[0]
