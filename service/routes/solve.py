"""The lookups that applications make."""

from functools import partial

from fastapi import Request, Response

from gemmtune.model import Target
from gemmtune.model.wire import Answer, Answers, BatchRequest, SolveOptions, SolveRequest
from gemmtune.service.errors import HttpError
from gemmtune.service.response_cache import Era, RememberedHit
from gemmtune.service.routing import GuardedRoute, guarded_router, hung_up, state_of
from gemmtune.service.solver import Question, Solver
from gemmtune.service.state import ServiceState

# Every sensible request is smaller; padded ones must not push the others out of memory.
_MAX_REMEMBERED_REQUEST_BYTES = 4096


class _RememberingRoute(GuardedRoute):
    """A body that was a hit in this era gets the same answer without being parsed again."""

    async def shortcut(self, request: Request) -> Response | None:
        replica = state_of(request)
        hit = replica.memory.era.hits.get(await request.body())
        if hit is None:
            return None
        replica.usage.count_hits(hit.target_id, [(hit.key, 1)])
        return _json(hit.answer)


single = guarded_router("read", route_class=_RememberingRoute, tags=["solve"])
batch = guarded_router("read", tags=["solve"])
ROUTERS = [single, batch]


# These two take the bare request because each FastAPI dependency costs a tenth of a lookup.
@single.post("/v1/solve", response_model=Answer, responses={202: {"model": Answer, "description": "Queued."}})
async def solve(body: SolveRequest, request: Request) -> Response:
    """A problem's solution: 200 with a result, 202 with the job that tunes it, or 404 saying why not."""
    era = state_of(request).memory.era
    question = Question(body.problem, body.problem.key)
    target = await _solve([question], body, request, era)
    if question.result_json:
        hit = RememberedHit(target.id, question.key, await request.body(), question.answer_json().encode())
        if len(hit.request) <= _MAX_REMEMBERED_REQUEST_BYTES:
            era.hits[hit.request] = hit
        return _json(hit.answer)
    answer = question.answer()
    if answer.status == "miss":
        raise HttpError(404, answer.detail or "", field="problem", reason=answer.reason)
    return _json(answer.model_dump_json(), 202 if answer.status == "queued" else 200)


@batch.post("/v1/solve/batch", response_model=Answers)
async def solve_batch(body: BatchRequest, request: Request) -> Response:
    """An answer for each problem, in order. With `calls`, this is also how a client reports its misses."""
    questions = [Question(problem, problem.key, calls) for problem, calls in body.counted]
    await _solve(questions, body, request, state_of(request).memory.era)
    return _json(f'{{"answers":[{",".join(each.answer_json() for each in questions)}]}}')


async def _solve(questions: list[Question], options: SolveOptions, request: Request, era: Era) -> Target:
    replica = state_of(request)
    target = await _target(replica, era, options.target)
    await Solver(replica, target, options, request.user).solve(questions, partial(hung_up, request))
    return target


async def _target(replica: ServiceState, era: Era, wanted: Target | str | None) -> Target:
    if isinstance(wanted, Target):
        return wanted
    if wanted not in era.targets:
        era.targets[wanted] = await replica.read(lambda: replica.resolve_target(wanted))
    return era.targets[wanted]


def _json(content: str | bytes, status: int = 200) -> Response:
    return Response(content, status, media_type="application/json")
