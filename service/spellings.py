"""`fp8` in a request means the encoding of its target's GPU, which is known only once the body is parsed."""

from typing import Annotated, TypeVar, cast

from fastapi import Depends, Request
from pydantic import ValidationError

from gemmtune.model import Target, explain
from gemmtune.model.dtypes import FNUZ_CONTEXT, fp8_mismatch, uses_fnuz
from gemmtune.model.wire import DemandRequest, LabelRequest, LookupRequest, ProblemRequest, SolveRequest
from gemmtune.service.errors import HttpError
from gemmtune.service.limits import without_byte_order_mark

Body = TypeVar("Body", bound=SolveRequest | ProblemRequest | DemandRequest | LookupRequest | LabelRequest)


async def _raw_body(request: Request) -> bytes:
    return await request.body()


RawBody = Annotated[bytes, Depends(_raw_body)]


def as_meant_for(target: Target | None, body: Body, raw: bytes) -> Body:
    """`body`, which was parsed from `raw` with `fp8` as OCP; parsed again if that is wrong for the target."""
    if target is None or not uses_fnuz(target.arch):
        return body
    problems = [body.problem] if isinstance(body, SolveRequest | ProblemRequest) else body.problems
    if not fp8_mismatch({dtype for problem in problems for dtype in problem.matrix_types}, target.arch):
        return body
    try:
        return cast(Body, body.model_validate_json(without_byte_order_mark(raw), context=FNUZ_CONTEXT))
    except ValidationError as error:
        raise HttpError(422, f"with fp8 as FNUZ, {explain(error)}", field="problem") from error
