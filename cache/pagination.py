"""Opaque page cursors: the sort order, and the last row's place in it."""

import base64
import json
from collections.abc import Sequence

from gemmtune.errors import Refused
from gemmtune.model.listing import MAX_PAGE
from gemmtune.model.value import INT64_MAX


def check_limit(limit: int) -> None:
    if not 1 <= limit <= MAX_PAGE:
        raise Refused(f"a page holds 1 to {MAX_PAGE} items; follow `next` for more", "limit")


def encode_cursor(sort: str, place: Sequence[float]) -> str:
    return base64.urlsafe_b64encode(json.dumps([sort, *place]).encode()).decode().rstrip("=")


def decode_cursor(cursor: str, sort: str, types: Sequence[type]) -> list[float]:
    try:
        made_for, *place = json.loads(base64.urlsafe_b64decode(cursor[:200] + "=="))
    except (ValueError, TypeError):
        made_for, place = None, []
    fits = made_for == sort and [type(value) for value in place] == list(types)
    if not fits or not all(0 <= value <= (INT64_MAX if type(value) is int else 1e300) for value in place):
        raise Refused("the cursor is not one that this listing gave; start from the first page", "cursor")
    return list(place)
