"""The list of results with its plots, and the page of one result."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import urlencode

from fastapi import Request, Response
from pydantic import Field, ValidationError

from gemmtune.cache import Database
from gemmtune.errors import Refused
from gemmtune.model import ResultFilter, StoredResult, explain
from gemmtune.model.listing import MAX_PAGE
from gemmtune.model.queries import with_dtype_as_meant
from gemmtune.service.pages import plots
from gemmtune.service.pages.serving import filled_in, html_page, page_router, root_of, target_choices
from gemmtune.service.routing import Served

_PAGE_SIZES = (100, 300, MAX_PAGE)

router = page_router("read")


class _Query(ResultFilter):
    limit: int = Field(default=_PAGE_SIZES[0], ge=1, le=MAX_PAGE)


@dataclass(frozen=True)
class _View:
    """What the address asks for. `typed` is kept as text, to be shown again even if it is refused."""

    path: str
    typed: Mapping[str, str]
    cursor: str | None

    @cached_property
    def query(self) -> _Query:
        return _Query.model_validate(self.typed)

    def url(self, **changes: object) -> str:
        """The first page of this view with some changes, unless they include a cursor."""
        return f"{self.path}?{urlencode({**self.typed, **changes})}"


@router.get("/results")
def list_results(request: Request, service: Served) -> Response:
    database = service.database
    typed = filled_in(request.query_params, _Query.model_fields)
    view = _View(f"{root_of(request)}/results", typed, request.query_params.get("cursor") or None)
    form = {"view": view, "targets": target_choices(database.targets.all()), "page_sizes": _PAGE_SIZES}
    try:
        where = ResultFilter(**view.query.model_dump(exclude={"limit"}))
        where = with_dtype_as_meant(where, typed.get("dtype"), database.targets)
        page = database.results.page(where, cursor=view.cursor, limit=view.query.limit)
    except (ValidationError, Refused) as error:
        sentence = explain(error) if isinstance(error, ValidationError) else str(error)
        return html_page(request, "results.html", 422, error=sentence, **form)
    drawn = _plots(database, page.items)
    families = [layer[0].problem.family for layer in plots.layers(page.items) if len(layer) > 1]
    return html_page(request, "results.html", page=page, drawn=drawn, families=families, **form)


@router.get("/results/{result_id}")
def show_result(result_id: str, request: Request, service: Served) -> Response:
    result = service.database.results.get(result_id)
    history = service.database.results.history(result.target.id, result.problem)
    return html_page(request, "result.html", result=result, history=history)


def _plots(database: Database, shown: Sequence[StoredResult]) -> list[plots.Plot | None]:
    """For the target with the most rows on the page, and for its layer with the most rows."""
    if not shown:
        return []
    [(target_id, _)] = Counter(result.target.id for result in shown).most_common(1)
    its_results = [result for result in shown if result.target.id == target_id]
    family = plots.layers(its_results)[0][0].problem.family
    layer = database.results.page(ResultFilter(target=target_id, family=family, sort="n"), limit=MAX_PAGE)
    return [plots.roofline(its_results), plots.token_plot(layer.items)]
