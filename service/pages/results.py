"""The list of results with its plots, and the page of one result."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from fastapi import Request, Response
from pydantic import Field

from gemmtune.cache import Database
from gemmtune.model import ResultFilter, StoredResult
from gemmtune.model.listing import MAX_PAGE
from gemmtune.model.queries import with_dtype_as_meant
from gemmtune.service.pages import plots
from gemmtune.service.pages.forms import REFUSALS, Typed, complaint, filled_in, validated
from gemmtune.service.pages.menus import Choices, label_choices, target_choices
from gemmtune.service.pages.responses import address_of, html_page
from gemmtune.service.pages.serving import page_router
from gemmtune.service.routing import Served

_PAGE_SIZES = (100, 300, MAX_PAGE)
_MOST_LAYERS = 1000

router = page_router("read")


class _Query(ResultFilter):
    limit: int = Field(default=_PAGE_SIZES[0], ge=1, le=MAX_PAGE)


@dataclass(frozen=True)
class _View:
    """What the address asks for. `typed` is kept as text, to be shown again even if it is refused."""

    request: Request
    typed: Typed
    cursor: str | None

    @cached_property
    def query(self) -> _Query:
        return validated(_Query, self.typed)

    def url(self, **changes: object) -> str:
        """This view's table with some changes: its first page, unless they include a cursor."""
        return address_of(self.request, "/results", **{**self.typed, **changes}) + "#table"


@router.get("/results")
def list_results(request: Request, service: Served) -> Response:
    database, browsing = service.database, service.database.browsing
    typed = filled_in(request.query_params, _Query.model_fields)
    view = _View(request, typed, request.query_params.get("cursor") or None)
    form = {
        "view": view,
        "targets": target_choices(database.targets.all()),
        "labels": label_choices(database),
    }
    try:
        where = ResultFilter(**view.query.model_dump(exclude={"limit"}))
        where = with_dtype_as_meant(where, typed.get("dtype"), database.targets)
        page = database.results.page(where, cursor=view.cursor, limit=view.query.limit)
    except REFUSALS as error:
        status, sentence = complaint(error)
        return html_page(
            request, "results.html", status, error=sentence, layers=[], more_layers=False, **form
        )
    families = browsing.families(where.model_copy(update={"family": None}), _MOST_LAYERS + 1)
    return html_page(
        request,
        "results.html",
        page=page,
        page_sizes=_PAGE_SIZES,
        matches=browsing.count(where),
        previous=view.cursor and browsing.results_before(where, view.cursor, view.query.limit),
        drawn=_plots(database, page.items),
        layers=_layer_choices({*families[:_MOST_LAYERS], *filter(None, [where.family])}),
        more_layers=len(families) > _MOST_LAYERS,
        **form,
    )


@router.get("/results/{result_id}")
def show_result(result_id: str, request: Request, service: Served) -> Response:
    result = service.database.results.get(result_id)
    history = service.database.results.history(result.target.id, result.problem)
    return html_page(request, "result.html", result=result, history=history)


@router.get("/results/{result_id}/json")
def show_json(result_id: str, service: Served) -> Response:
    """A link cannot declare features, so the API's route would leave out another provider's winner."""
    return Response(service.database.results.get(result_id).model_dump_json(), media_type="application/json")


def _layer_choices(families: set[str]) -> Choices:
    def with_sizes_as_numbers(family: str) -> str:
        return re.sub(r"\d+", lambda digits: digits[0].zfill(10), family)

    return [(family, plots.layer_name(family)) for family in sorted(families, key=with_sizes_as_numbers)]


def _plots(database: Database, shown: Sequence[StoredResult]) -> list[plots.Plot | None]:
    """For the target with the most rows on the page, and for its layer with the most rows."""
    if not shown:
        return []
    [(target_id, _)] = Counter(result.target.id for result in shown).most_common(1)
    its_results = [result for result in shown if result.target.id == target_id]
    family = plots.layers(its_results)[0][0].problem.family
    layer = database.results.page(ResultFilter(target=target_id, family=family, sort="n"), limit=MAX_PAGE)
    return [plots.roofline(its_results), plots.token_plot(layer.items)]
