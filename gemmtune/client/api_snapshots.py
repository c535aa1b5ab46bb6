"""Fetching a target's snapshot: the parts that changed, or all of it from a service of release 0.1."""

from collections.abc import Callable, Iterable
from typing import Any

import httpx

from gemmtune.client.connection import Connection, segment
from gemmtune.model import Result, StoredResult, Value, explain
from gemmtune.model.compatibility import parse_each
from gemmtune.model.snapshot import DIGEST_HEADER, PARTS_HEADER, PARTS_MEDIA_TYPE, Snapshot, withdrawn_keys
from gemmtune.model.snapshot_part import Part


class _UnparsedResults(Value):
    results: list[dict[str, Any]]


def fetch_changes(
    http: Connection,
    target_id: str,
    held: Snapshot,
    evidence: bool,
    withdrawn_on: Callable[[str], Iterable[StoredResult]],
) -> Snapshot:
    """`held` comes back if nothing has changed."""
    summary = held.summary.rstrip("-") or "-"
    response = _get_snapshot(http, target_id, held.etag, evidence, {PARTS_HEADER: summary})
    if response is None:
        return held
    if response.headers.get("Content-Type") != PARTS_MEDIA_TYPE:  # a 0.1 service knows nothing of parts
        results, skipped = _whole_snapshot(http, response)
        withdrawn = withdrawn_keys(withdrawn_on(target_id)) if evidence else ()
        return Snapshot.of(results, response.headers.get("ETag"), withdrawn, skipped)
    snapshot = _with_changes(http, held, response.content)
    if snapshot.digest == response.headers.get(DIGEST_HEADER):
        return snapshot
    if not held.parts:
        raise http.foreign_answer("the snapshot does not match its digest")
    # The summary has only a few characters of each part's digest, so it can miss a change. Fetch all parts.
    return fetch_changes(http, target_id, Snapshot(), evidence, withdrawn_on)


def fetch_whole(
    http: Connection, target_id: str, etag: str | None, evidence: bool
) -> tuple[str, list[Result]] | None:
    response = _get_snapshot(http, target_id, etag, evidence, {})
    if response is None:
        return None
    return response.headers.get("ETag", ""), _whole_snapshot(http, response)[0]


def _get_snapshot(
    http: Connection, target_id: str, etag: str | None, evidence: bool, headers: dict[str, str]
) -> httpx.Response | None:
    """None if `etag` still stands for it."""
    response = http.send(
        "GET",
        f"/v1/targets/{segment(target_id)}/snapshot",
        params={"evidence": evidence},
        headers=headers | ({"If-None-Match": etag} if etag else {}),
    )
    return None if response.status_code == httpx.codes.NOT_MODIFIED else response


def _whole_snapshot(http: Connection, response: httpx.Response) -> tuple[list[Result], int]:
    return parse_each(Result, http.parse(_UnparsedResults, response.content).results)


def _with_changes(http: Connection, held: Snapshot, encoded: bytes) -> Snapshot:
    if held.etag and not encoded:
        return held
    try:
        return Snapshot.of_parts([*held.parts.values(), *Part.read_all(encoded)])
    except ValueError as error:
        raise http.foreign_answer(explain(error)[:200]) from error
