"""Access tokens. A secret has 256 random bits, so a plain hash of it cannot be searched."""

import hashlib
import secrets

from sqlalchemy import select

from gemmtune.cache.connection import Row, Sql
from gemmtune.cache.dialects import now_us, upsert
from gemmtune.cache.schema import tokens
from gemmtune.errors import NotFound, Refused
from gemmtune.model import Role, Token
from gemmtune.units import from_us

_is_active = tokens.c.revoked_at_us.is_(None)


class Tokens:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    def create(self, name: str, role: Role) -> tuple[Token, str]:
        """A new token and its secret, which cannot be had again."""
        if not name.strip():
            raise Refused("a token needs a name that says who holds it", "name")
        # The prefix lets secret scanners and people recognise one.
        secret = f"gemmtune_{secrets.token_urlsafe(32)}"
        row = {"id": secrets.token_hex(6), "name": name.strip(), "role": role, "secret_sha256": _hash(secret)}
        with self._sql.write() as connection:
            insert = upsert(connection, tokens).values(created_at_us=now_us(), **row).on_conflict_do_nothing()
            if (created := connection.execute(insert.returning(tokens)).first()) is None:
                raise Refused(f"a token named {name!r} is in use; revoke it or choose another name", "name")
            return _token(created), secret

    def authenticate(self, secret: str) -> Token | None:
        """None for an unknown or revoked secret."""
        rows = self._sql.read(select(tokens).where(tokens.c.secret_sha256 == _hash(secret), _is_active))
        return _token(rows[0]) if rows else None

    def any_active(self) -> bool:
        return bool(self._sql.read(select(tokens.c.id).where(_is_active).limit(1)))

    def all(self) -> list[Token]:
        return [
            _token(row) for row in self._sql.read(select(tokens).order_by(*tokens.c["created_at_us", "name"]))
        ]

    def revoke(self, id_or_name: str) -> Token:
        revoking = tokens.update().where(_is_active).values(revoked_at_us=now_us()).returning(tokens)
        with self._sql.write() as connection:
            for column in (tokens.c.id, tokens.c.name):
                if row := connection.execute(revoking.where(column == id_or_name)).first():
                    return _token(row)
        # The argument is not repeated, as it may be the secret itself.
        raise NotFound("no active token has that id or name; `gemmtune token list` shows them")


def _hash(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _token(row: Row) -> Token:
    return Token(
        id=row.id,
        name=row.name,
        role=row.role,
        created_at=from_us(row.created_at_us),
        revoked_at=None if row.revoked_at_us is None else from_us(row.revoked_at_us),
    )
