"""Access tokens. A secret has 256 random bits, so a plain hash of it cannot be searched."""

import hashlib
import secrets
from collections.abc import Collection

from sqlalchemy import Connection, case, select

from gemmtune.cache.connection import Row, Sql
from gemmtune.cache.dialects import now_us, upsert
from gemmtune.cache.schema import tokens
from gemmtune.errors import NotFound, Refused
from gemmtune.model import Role, Token
from gemmtune.units import from_us

_is_unrevoked = tokens.c.revoked_at_us.is_(None)
_has_expired = tokens.c.expires_at_us.is_not(None) & (tokens.c.expires_at_us <= now_us())
_is_active = _is_unrevoked & ~_has_expired
_COLUMNS = (
    *tokens.c,
    case((~_is_unrevoked, "revoked"), (_has_expired, "expired"), else_="active").label("state"),
)


class Tokens:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    def create(self, name: str, role: Role, *, expires_in_s: float | None = None) -> tuple[Token, str]:
        """A new token and its secret, which cannot be had again."""
        if not name.strip():
            raise Refused("a token needs a name that says who holds it", "name")
        # The prefix lets secret scanners and people recognise one.
        secret = f"gemmtune_{secrets.token_urlsafe(32)}"
        row = {"id": secrets.token_hex(6), "name": name.strip(), "role": role, "secret_sha256": _hash(secret)}
        times = {
            "created_at_us": now_us(),
            "expires_at_us": None if expires_in_s is None else now_us(expires_in_s),
        }
        expired = tokens.update().where(tokens.c.name == row["name"], _is_unrevoked, _has_expired)
        with self._sql.write() as connection:
            connection.execute(expired.values(revoked_at_us=now_us()))  # which frees its name
            insert = upsert(connection, tokens).values(**row, **times).on_conflict_do_nothing()
            if connection.scalar(insert.returning(tokens.c.id)) is None:
                raise Refused(f"a token named {name!r} is in use; revoke it or choose another name", "name")
            return _fetch(connection, row["id"]), secret

    def authenticate(self, secret: str) -> Token | None:
        """None for an unknown, expired or revoked secret."""
        rows = self._sql.read(select(*_COLUMNS).where(tokens.c.secret_sha256 == _hash(secret), _is_active))
        return _token(rows[0]) if rows else None

    def note_use(self, token_ids: Collection[str]) -> None:
        with self._sql.write() as connection:
            for token_id in sorted(token_ids):  # in one order, so that two replicas cannot deadlock
                connection.execute(tokens.update().where(tokens.c.id == token_id).values(used_at_us=now_us()))

    def any_active(self) -> bool:
        return bool(self._sql.read(select(tokens.c.id).where(_is_active).limit(1)))

    def all(self) -> list[Token]:
        return [
            _token(row)
            for row in self._sql.read(select(*_COLUMNS).order_by(*tokens.c["created_at_us", "name"]))
        ]

    def revoke(self, id_or_name: str) -> Token:
        revoking = tokens.update().where(_is_unrevoked).values(revoked_at_us=now_us()).returning(tokens.c.id)
        with self._sql.write() as connection:
            for column in (tokens.c.id, tokens.c.name):
                if token_id := connection.scalar(revoking.where(column == id_or_name)):
                    return _fetch(connection, token_id)
        # The argument is not repeated, as it may be the secret itself.
        raise NotFound("no active token has that id or name; `gemmtune token list` shows them")


def _hash(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _fetch(connection: Connection, token_id: str) -> Token:
    # Not with RETURNING, in which SQLite 3.40 gets `IS NULL` wrong.
    return _token(connection.execute(select(*_COLUMNS).where(tokens.c.id == token_id)).one())


def _token(row: Row) -> Token:
    return Token(
        id=row.id,
        name=row.name,
        role=row.role,
        created_at=from_us(row.created_at_us),
        revoked_at=None if row.revoked_at_us is None else from_us(row.revoked_at_us),
        expires_at=row.expires_at_us and from_us(row.expires_at_us),
        last_used_at=row.used_at_us and from_us(row.used_at_us),
        state=row.state,
    )
