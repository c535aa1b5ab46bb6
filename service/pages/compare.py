"""Two targets side by side."""

from fastapi import Request, Response

from gemmtune.errors import Refused
from gemmtune.model.wire import ComparisonRequest
from gemmtune.service.heavy_work import Heavy
from gemmtune.service.pages.forms import REFUSALS, complaint, filled_in, validated
from gemmtune.service.pages.menus import label_choices, target_choices
from gemmtune.service.pages.responses import html_page
from gemmtune.service.pages.serving import page_router
from gemmtune.service.routes.housekeeping import compare_targets

router = page_router("read")


@router.get("/compare")
def compare(request: Request, heavy: Heavy) -> Response:
    database = heavy.service.database
    typed = filled_in(request.query_params, ComparisonRequest.model_fields)
    comparison, status, sentence = None, 200, None
    try:
        if "first" in typed and "second" in typed:
            if typed["first"] == typed["second"]:
                raise Refused("The first target and the second are the same; choose two different ones.")
            comparison = compare_targets(validated(ComparisonRequest, typed), heavy)
    except REFUSALS as error:
        status, sentence = complaint(error)
    menus = {"targets": target_choices(database.targets.all()), "labels": label_choices(database)}
    return html_page(
        request, "compare.html", status, comparison=comparison, typed=typed, error=sentence, **menus
    )
