"""A target's results as one compressed body, built once for each revision however many ranks ask."""

import gzip
import hashlib
from collections import defaultdict
from collections.abc import Iterable
from threading import Lock
from typing import NamedTuple

from cachetools import LRUCache

from gemmtune.cache import Database
from gemmtune.model.features import Features

# Each release of the client knows other features, and so gets a body of its own.
_RELEASES_KEPT = 4


class Packed(NamedTuple):
    revision: int
    etag: str
    gzipped: bytes


class Snapshots:
    def __init__(self, database: Database, *, allow_unverified: bool) -> None:
        self._database = database
        self._allow_unverified = allow_unverified
        self._packed: dict[tuple[str, bool], LRUCache[Features, Packed]] = defaultdict(
            lambda: LRUCache(_RELEASES_KEPT)
        )
        self._packing = Lock()

    def get(self, target_id: str, known: Features, *, evidence: bool) -> Packed:
        """Empty for an unknown target: a client may well start before its target's first worker."""
        revision = self._database.targets.revisions().get(target_id)
        if revision is None:
            return _pack(0, [])
        with self._packing:
            by_features = self._packed[target_id, evidence]
            packed = by_features.get(known)
            if packed is None or packed.revision != revision:
                served = self._database.results.served_json(
                    target_id, known=known, allow_unverified=self._allow_unverified, evidence=evidence
                )
                packed = by_features[known] = _pack(served.revision, served.results_json)
            return packed

    def forget(self) -> None:
        self._packed.clear()


def _pack(revision: int, results_json: Iterable[str]) -> Packed:
    body = f'{{"results":[{",".join(results_json)}]}}'.encode()
    # A digest of the content holds across replicas, restores and databases; a revision would not.
    etag = f'W/"{hashlib.sha256(body).hexdigest()[:32]}"'
    return Packed(revision, etag, gzip.compress(body, compresslevel=3, mtime=0))
