"""A target's results as one compressed body, built once for each revision however many ranks ask."""

import gzip
import hashlib
from threading import Lock
from typing import NamedTuple

from gemmtune.cache import Database


class Packed(NamedTuple):
    revision: int
    etag: str
    gzipped: bytes


class Snapshots:
    def __init__(self, database: Database, *, allow_unverified: bool) -> None:
        self._database = database
        self._allow_unverified = allow_unverified
        self._packed: dict[tuple[str, bool], Packed] = {}
        self._packing = Lock()

    def get(self, target_id: str, *, evidence: bool) -> Packed:
        """Empty for an unknown target: a client may well start before its target's first worker."""
        revision = self._database.targets.revisions().get(target_id)
        if revision is None:
            return _pack(0, [])
        with self._packing:
            packed = self._packed.get((target_id, evidence))
            if packed is None or packed.revision != revision:
                snapshot = self._database.results.snapshot(
                    target_id, allow_unverified=self._allow_unverified, evidence=evidence
                )
                packed = self._packed[target_id, evidence] = _pack(snapshot.revision, snapshot.results_json)
            return packed

    def forget(self) -> None:
        self._packed.clear()


def _pack(revision: int, results_json: list[str]) -> Packed:
    body = f'{{"results":[{",".join(results_json)}]}}'.encode()
    # A digest of the content holds across replicas, restores and databases; a revision would not.
    etag = f'W/"{hashlib.sha256(body).hexdigest()[:32]}"'
    return Packed(revision, etag, gzip.compress(body, compresslevel=3, mtime=0))
