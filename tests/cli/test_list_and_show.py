import pytest

from gemmtune.cache import Database
from gemmtune.client.api import Api
from gemmtune.model import Rejection, Solution, StoredResult, Target
from gemmtune.model.listing import MAX_PAGE
from gemmtune.model.stored import result_id
from tests.factories import H100, LAYER, make_result
from tests.pages.samples import TOKEN_COUNTS, evidenced, hostile_result, layer_results, square


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """The database that commands use: one layer on the MI300X, and two squares on the H100."""
    monkeypatch.setenv("GEMMTUNE_DB", str(tmp_path / "results.db"))
    with Database(tmp_path / "results.db") as db:
        kept = make_result(square(256), H100, is_default=True, time_us=50)
        for result in (*layer_results(), kept, make_result(square(128), H100, verified=False)):
            db.results.add(result)
        yield db


def token_counts(outcome):
    return [each["problem"]["n"] for each in outcome.objects]


def test_an_empty_list_says_what_to_do(cli):
    assert "gemmtune tune" in cli("list").stderr
    assert cli("list", "--json").stdout == ""


def test_list_prints_a_table_for_each_target(cli, stored):
    text = cli("list").stdout
    assert H100.id in text
    assert "f16 NN 128x128x128 (unchecked)" in text
    assert "4 problems, 4 faster than the default; geometric mean 1.21x" in text


def test_json_lines_are_results_newest_first(cli, stored):
    results = [StoredResult.model_validate(each) for each in cli("list", "--json").objects]
    assert [result.problem.n for result in results] == [128, 256, *reversed(TOKEN_COUNTS)]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--target h100", [128, 256]),
        ("--dtype float16 --verified", [256]),
        ("--trans tn -m 6144 -k 4096 -n 64", [64]),
        ("--default", [256]),
        ("--faster --min-speedup 1.21", [1, 8, 128]),
        ("--unverified", [128]),
        ("--batch 2", []),
    ],
)
def test_filters(cli, stored, options, expected):
    assert token_counts(cli("list", "--json", "--sort", "n", *options.split())) == expected


def test_a_table_that_is_cut_short_says_so(cli, stored):
    outcome = cli("list", "--sort", "-flops", "--limit", "1")
    assert "6144x512x4096" in outcome.stdout
    assert "6144x64x4096" not in outcome.stdout
    assert "there are more" in outcome.stderr


def test_json_goes_on_past_one_page(cli, stored):
    stored.backup.restore(make_result(square(size, "f32")) for size in range(1, MAX_PAGE + 3))
    assert token_counts(cli("list", "--json", "--dtype", "f32", "--sort", "n")) == list(
        range(1, MAX_PAGE + 3)
    )


def test_show_gives_the_evidence_by_id_and_by_shape(cli, stored):
    short_id = cli("list", "-n", "64").stdout.splitlines()[-1].split()[0]
    text = cli("show", short_id).stdout
    assert text == cli("show", "6144x64x4096").stdout
    for expected in ("0.0031 of the output's RMS; 0.02 allowed", "39.5-41.0  winner", "left rows unwritten"):
        assert expected in text


def test_routine_rejections_do_not_bury_a_fault(cli, stored):
    routine = [Rejection(solution=Solution(index=index), reason="workspace") for index in range(100, 120)]
    result = stored.results.add(evidenced(rejections=[*routine, *evidenced().rejections]))
    text = cli("show", result.id).stdout
    assert text.index("left rows unwritten") < text.index("Rejected: workspace") < text.index("and 17 more")


def test_show_has_the_history(cli, stored):
    earlier, later = (stored.results.add(evidenced(time_us=time_us)) for time_us in (45, 41))
    [shown] = cli("show", earlier.id, "--json").objects
    assert (shown["id"], len(shown["runners_up"])) == (earlier.id, 3)
    assert [(each["id"], each["current"]) for each in shown["history"]] == [
        (later.id, True),
        (earlier.id, False),
    ]
    assert cli("show", earlier.id).stdout.startswith(f"{LAYER} (superseded)")


def test_a_shape_with_several_results_lists_them(cli, stored):
    stored.results.add(make_result(square(256, "f32")))
    assert "several results" in cli("show", "256x256x256").stderr
    assert "History" in cli("show", "256x256x256", "--dtype", "f32").stdout


def test_a_shape_whose_result_is_quarantined_names_it(cli, stored):
    result = stored.results.add(evidenced())
    stored.results.quarantine(result.id, "made NaNs")
    assert result.id[:8] in cli("show", "6144x128x4096", status=1).stderr
    assert "made NaNs" in cli("show", result.id[:8]).stdout


@pytest.mark.parametrize(
    ("which", "cure"), [("1x2x3", "gemmtune tune 1x2x3"), ("1x2", "4096x128x4096"), ("abcdef12", "abcdef12")]
)
def test_show_explains_what_it_cannot_find(cli, stored, which, cure):
    assert cure in cli("show", which, status=1).stderr


def test_names_cannot_drive_the_terminal(cli, stored):
    result = stored.results.add(hostile_result())
    for command in (["list"], ["show", result.id], ["list", "--json"], ["show", result.id, "--json"]):
        text = cli(*command).stdout
        assert "[/b]" in text
        assert not {"\x1b", "\u202e"} & set(text)


def test_list_show_and_report_work_through_a_service(cli, server):
    target = Target(backend="hipblaslt", version="1", arch="gfx90a", device_name="Listed", compute_units=1)
    result = evidenced(target=target)
    with Api(server.url) as api:
        api.results.add(result)
    where = ("--server", server.url, "--target", target.id)
    assert [each["id"] for each in cli("list", "--json", *where).objects] == [result_id(result)]
    assert "Finalists" in cli("show", "6144x128x4096", *where).stdout
    assert "left rows unwritten" in cli("report", "-o", "-", *where).stdout
