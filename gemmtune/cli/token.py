"""`gemmtune token`: who may use a service. It opens the database directly, so it needs no token itself."""

from enum import StrEnum
from typing import Annotated

import typer

from gemmtune.cache import Database
from gemmtune.cli.options.common import JsonOption, duration_s
from gemmtune.cli.options.store import DbOption
from gemmtune.cli.output import note, print_json, say
from gemmtune.cli.tables import print_table
from gemmtune.model import Token
from gemmtune.units import from_now

app = typer.Typer(no_args_is_help=True, help="Create, list and revoke the service's access tokens.")


class _Role(StrEnum):
    READ = "read"
    SUBMIT = "submit"
    WORKER = "worker"
    ADMIN = "admin"


@app.command()
def create(
    name: Annotated[str, typer.Argument(help="Who will hold it, such as `gpu-nodes`.")],
    role: Annotated[_Role, typer.Option(case_sensitive=False, help="What it allows.")] = _Role.READ,
    expires_in_s: Annotated[
        float | None,
        typer.Option("--expires", parser=duration_s, metavar="TIME", help="After how long, such as 90d."),
    ] = None,
    db: DbOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print a new token.

    Only its hash is stored, so it is shown this once.
    """
    with Database(db) as database:
        token, secret = database.tokens.create(name, role.value, expires_in_s=expires_in_s)
        note(f"Created the {token.role} token {token.name!r} in {database.location}. It is not shown again.")
    if token.expires_at:
        note(f"It expires at {token.expires_at:%Y-%m-%d %H:%M} UTC.")
    note("On loopback the service needs no token, unless it is started with --require-token.")
    if as_json:
        print_json(token, token=secret)
    else:
        say(secret)


@app.command("list")
def list_tokens(db: DbOption = None, as_json: JsonOption = False) -> None:
    """List the tokens, without their secrets."""
    with Database(db) as database:
        tokens = database.tokens.all()
    if as_json:
        for token in tokens:
            print_json(token)
    elif not tokens:
        note("There are no tokens. Make one with `gemmtune token create NAME --role ROLE`.")
    else:
        print_table(
            {
                "id": token.id,
                "name": token.name,
                "role": token.role,
                "created": token.created_at.date(),
                "last used": from_now(token.last_used_at) if token.last_used_at else "",
                "ends": _ending(token),
            }
            for token in tokens
        )


def _ending(token: Token) -> str:
    if token.revoked_at:
        return f"revoked {token.revoked_at.date()}"
    if not token.expires_at:
        return ""
    verb = "expired" if token.state == "expired" else "expires"
    return f"{verb} {token.expires_at.date()}"


@app.command()
def revoke(
    id_or_name: Annotated[str, typer.Argument(help="As `gemmtune token list` shows it.")],
    db: DbOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make the service refuse a token from now on."""
    with Database(db) as database:
        token = database.tokens.revoke(id_or_name)
    if as_json:
        print_json(token)
    else:
        say(f"Revoked the {token.role} token {token.name!r}.")
