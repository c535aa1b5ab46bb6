import json

import pytest

from gemmtune.cache.migrations import FIRST_FORMAT_WITH, FORMATS, features_of_format
from gemmtune.errors import NotUnderstood
from gemmtune.model import Guidance, Rejection, Result, Solution, Timing, format_1
from gemmtune.model.compatibility import (
    parse,
    parse_each,
    restrict,
    restrict_json,
    restrict_own_json,
    restrict_value,
)
from gemmtune.model.features import FEATURES, NO_FEATURES, TRACKED_CLASSES, parse_features
from gemmtune.model.result_lines import format_line, mark_if_misread, split_line
from gemmtune.model.wire import Items
from tests.factories import GENERATED, LAYER, make_best, make_result

RESULT = make_result()


def newer(part=None, **fields):
    row = RESULT.model_dump(mode="json")
    (row[part] if part else row).update(fields)
    return row


@pytest.mark.parametrize("part", [None, "settings", "target"])
def test_an_unknown_field_that_changes_no_meaning_is_dropped(part):
    assert parse(Result, json.dumps(newer(part, novelty=1))) == RESULT


@pytest.mark.parametrize(
    ("row", "feature"),
    [
        (newer("problem", novelty=1), "Problem.novelty"),
        (newer("problem", a_type="f4"), "Problem.a_type=f4"),
        (newer("solution", steps=[]), "Solution.steps"),
        (newer("solution", config={"id": 1, "novelty": 1}), "Config.novelty"),
        (newer("target", backend="onednn"), "Target.backend=onednn"),
    ],
)
def test_a_result_for_an_unknown_problem_or_with_an_unknown_solution_is_not_understood(row, feature):
    with pytest.raises(NotUnderstood, match=feature):
        parse(Result, row)


def test_unknown_evidence_costs_only_itself():
    known = Rejection(solution=Solution(index=1), reason="hung")
    rejections = [{"solution": {}, "reason": "overheated"}, known.model_dump()]
    best = {**make_best().model_dump(), "solution": {"provider": "future", "steps": []}}

    assert parse(Result, newer(rejections=rejections, best=best)) == RESULT.model_copy(
        update={"rejections": (known,)}
    )


def test_rows_are_read_one_by_one():
    rows = [newer("problem", novelty=1), newer(), "{", newer(time_us=-1), newer("problem", a_type=["f4"])]

    assert parse_each(Result, rows) == ([RESULT], 4)


def test_a_list_that_answers_by_position_keeps_its_positions():
    rows = {"items": [newer("problem", novelty=1), None, newer()]}

    assert restrict(Items[Result | None], rows, FEATURES) == {"items": [None, None, newer()]}


def test_a_plain_result_is_passed_on_as_it_is():
    text = RESULT.model_dump_json()

    assert restrict_json(Result, text, NO_FEATURES) is text
    assert format_line(RESULT) == text


@pytest.mark.parametrize("known", [NO_FEATURES, FEATURES, *(FEATURES - {each} for each in sorted(FEATURES))])
@pytest.mark.parametrize(
    "value",
    [
        RESULT,
        make_result(best=make_best()),
        make_result(runners_up=(Timing(solution=GENERATED, time_us=30),)),
        make_result(solution=Solution(index=1, name='"best":"provider":')),
        Guidance(hints=(GENERATED, RESULT.solution), incumbent=GENERATED),
    ],
)
def test_searching_the_text_restricts_as_parsing_it_does(value, known):
    text = value.model_dump_json()

    assert restrict_own_json(type(value), text, known) == restrict_json(type(value), text, known)


def test_the_release_sees_no_other_providers_solution():
    guidance = Guidance(hints=(GENERATED, RESULT.solution), incumbent=GENERATED, avoid=(GENERATED,))

    assert restrict_value(RESULT.model_copy(update={"best": make_best()}), NO_FEATURES) == RESULT
    assert restrict_value(guidance, NO_FEATURES) == Guidance(hints=(RESULT.solution,))
    assert restrict_value(guidance, FEATURES) is guidance


def test_a_line_keeps_what_it_hides_from_the_release():
    result = make_result(best=make_best(), runners_up=(Timing(solution=GENERATED, time_us=30),))

    line = format_line(result)

    assert json.loads(line)["runners_up"] == []
    assert parse(*split_line(line)).result == result


def test_a_printed_result_is_marked_if_the_release_would_misread_any_of_it():
    with_best = make_result(best=make_best())
    with_evidence = make_result(runners_up=(Timing(solution=GENERATED, time_us=30),))

    printed = [mark_if_misread(each, each.model_dump(mode="json")) for each in (with_best, with_evidence)]

    assert ["backend" in each for each in printed] == [False, True]
    assert len(printed[1]["runners_up"]) == 1


def test_features_are_what_the_classes_have_beyond_format_1():
    assert {kind.__name__ for kind in TRACKED_CLASSES} == set(format_1.FIELDS)
    assert {"Result.best", "Solution.provider"} <= FEATURES
    assert parse_features(" Result.best, Problem.m, Made.up") == {"Result.best"}
    assert (parse_features(""), parse_features("*")) == (NO_FEATURES, FEATURES)


def test_a_feature_stays_out_of_the_json_until_it_is_used():
    evidence = {"runners_up": (Timing(solution=Solution(), time_us=1),), "alternatives": ()}
    row = make_result(LAYER, **evidence).model_dump(mode="json")

    assert restrict(Result, row, NO_FEATURES) is row


def test_every_feature_has_a_format_and_format_1_holds_only_what_its_release_can_ignore():
    assert set(FIRST_FORMAT_WITH) == FEATURES == features_of_format(FORMATS[-1])
    ignored = {
        "Result.best",
        "Result.check_version",
        "Solution.provider",
        "Result.providers",
        "Settings.providers",
        "JobRequest.quick_sweeps",
    }
    ignored |= {"Result.pytorch", "Result.pytorch_fast_accum"}
    assert features_of_format("1") == ignored
