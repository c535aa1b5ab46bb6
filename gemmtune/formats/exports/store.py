"""The little that exporting and importing ask of a database or a service."""

from collections.abc import Iterable, Iterator
from typing import Protocol

from gemmtune.model import Guess, Result, StoredResult


class _Results(Protocol):
    def current(self, target_id: str, *, allow_unverified: bool = ...) -> Iterator[StoredResult]: ...

    def get(self, id_or_prefix: str, /) -> StoredResult: ...

    def withdrawn(self, limit: int = ...) -> list[StoredResult]: ...


class _Backup(Protocol):
    def dump(self, target_id: str | None = ...) -> Iterator[StoredResult]: ...

    def restore(self, results: Iterable[Result]) -> int: ...


class _Guesses(Protocol):
    def all(self) -> Iterator[Guess]: ...

    def add(self, guesses: Iterable[Guess]) -> int: ...


class Store(Protocol):
    @property
    def results(self) -> _Results: ...

    @property
    def backup(self) -> _Backup: ...

    @property
    def guesses(self) -> _Guesses: ...
