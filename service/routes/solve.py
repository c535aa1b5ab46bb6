"""The lookups that applications make."""

from functools import partial

from fastapi import Request, Response

from gemmtune.model import Target
from gemmtune.model.wire import Answer, Answers, BatchRequest, SolveOptions, SolveRequest
from gemmtune.service.errors import HttpError
from gemmtune.service.features import declared_by, for_own_problem
from gemmtune.service.response_cache import CachedHit, Generation
from gemmtune.service.routing import RawJsonRoute, guarded_router, state_of
from gemmtune.service.solver import Inquiry, Solver
from gemmtune.service.spellings import as_meant_for
from gemmtune.service.state import ServiceState
from gemmtune.service.streaming import hung_up

# Every sensible request is smaller; padded ones must not push the others out of memory.
_MAX_CACHED_REQUEST_BYTES = 4096


class _CachingRoute(RawJsonRoute):
    """A body that was a hit gets the same answer, without being parsed again, until any result changes."""

    async def shortcut(self, request: Request) -> Response | None:
        service = state_of(request)
        hit = service.responses.generation.hits.get((await request.body(), declared_by(request)))
        if hit is None:
            return None
        service.usage.count_hits(hit.target_id, [(hit.key, 1)])
        return _json(hit.answer)


single = guarded_router("read", route_class=_CachingRoute, tags=["solve"])
batch = guarded_router("read", route_class=RawJsonRoute, tags=["solve"])
ROUTERS = [single, batch]


# These two take the bare request because each FastAPI dependency costs a tenth of a lookup.
@single.post("/v1/solve", response_model=Answer, responses={202: {"model": Answer, "description": "Queued."}})
async def solve(body: SolveRequest, request: Request) -> Response:
    """A problem's solution: 200 with a result, 202 with the job that tunes it, or 404 saying why not."""
    generation = state_of(request).responses.generation
    target = await _target(state_of(request), generation, body.target)
    problem = as_meant_for(target, body, await request.body()).problem
    inquiry = Inquiry(problem, problem.key)
    await _solve([inquiry], target, body, request)
    if inquiry.result_json:
        hit = CachedHit(target.id, inquiry.key, await request.body(), inquiry.answer_json().encode())
        if len(hit.request) <= _MAX_CACHED_REQUEST_BYTES:
            generation.hits[hit.request, declared_by(request)] = hit
        return _json(hit.answer)
    answer = inquiry.answer()
    if answer.status == "miss":
        raise HttpError(404, answer.detail or "", field="problem", reason=answer.reason)
    return _json(answer.model_dump_json(), 202 if answer.status == "queued" else 200)


@batch.post("/v1/solve/batch", response_model=Answers)
async def solve_batch(body: BatchRequest, request: Request) -> Response:
    """An answer for each problem, in order. With `calls`, this is also how a client reports its misses."""
    service = state_of(request)
    target = await _target(service, service.responses.generation, body.target)
    counted = as_meant_for(target, body, await request.body()).counted
    inquiries = [Inquiry(problem, problem.key, calls) for problem, calls in counted]
    await _solve(inquiries, target, body, request)
    return _json(f'{{"answers":[{",".join(each.answer_json() for each in inquiries)}]}}')


async def _solve(inquiries: list[Inquiry], target: Target, options: SolveOptions, request: Request) -> None:
    service = state_of(request)
    known = for_own_problem(declared_by(request))
    await Solver(service, target, options, request.user, known).solve(inquiries, partial(hung_up, request))


async def _target(service: ServiceState, generation: Generation, wanted: Target | str | None) -> Target:
    if isinstance(wanted, Target):
        return await service.read(lambda: service.resolve_target(wanted)) if wanted.is_description else wanted
    if wanted not in generation.targets:
        generation.targets[wanted] = await service.read(lambda: service.resolve_target(wanted))
    return generation.targets[wanted]


def _json(content: str | bytes, status: int = 200) -> Response:
    return Response(content, status, media_type="application/json")
