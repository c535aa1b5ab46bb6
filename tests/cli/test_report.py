from gemmtune.cache import Database
from gemmtune.model import Demand
from gemmtune.service.pages.report import collect_chapters
from tests.factories import H100, LAYER, MI300X, make_result
from tests.pages.samples import layer_results


def test_an_empty_report_says_what_to_do(cli):
    assert "gemmtune tune" in cli("report", "-o", "-").stdout


def test_a_report_that_is_cut_short_keeps_the_most_called_and_says_so(cli, tmp_path):
    with Database() as db:
        db.backup.restore([*layer_results(), make_result(target=H100)])
        db.demand.record(MI300X.id, [Demand(problem=LAYER.with_n(8), calls=1000)])
    path = tmp_path / "report.html"
    outcome = cli("report", "-o", path, "--target", "mi300x", "--limit", "2", "--evidence", "1", "--json")
    assert outcome.objects == [{"path": str(path), "targets": 1, "results": 2}]
    html = path.read_text()
    assert "The 2 most called of 4 results" in html
    assert html.count('id="result-') == html.count("<summary>bf16 TN 6144x8x4096") == 1
    assert "H100" not in html


def test_each_target_with_results_is_a_chapter(database):
    database.backup.restore(layer_results())
    database.targets.add(H100)
    [chapter] = collect_chapters(database, None, limit=3, with_evidence=1)
    assert (chapter.summary.target, len(chapter.results)) == (MI300X, 3)
    assert list(chapter.histories) == [chapter.results[0].id]
    assert collect_chapters(database, H100, limit=3, with_evidence=1) == []
