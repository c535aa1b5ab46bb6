"""The pages and the report for results that have no Lt kernel, and what their gains cover."""

from gemmtune.model import Demand, Timing
from gemmtune.service.pages import plots
from gemmtune.service.pages.report import collect_chapters, render_report
from tests.cache.kinds import BLOCK_SCALED, EXPERTS, every_outcome, tiling, without_lt_kernel
from tests.factories import H100, MI300X, make_result
from tests.pages.helpers import alert_in, text_of

DASH = "\N{EN DASH}"


def test_no_page_shows_a_default_or_a_speed_up_that_was_not_measured(site, database):
    beaten, unbeaten, unraced = (database.results.add(each).id for each in every_outcome())
    said = {
        "/results": f"18.0 20.0 {DASH} PyTorch's call stays",
        f"/results/{beaten}": "Speed-up 1.50x over PyTorch's call, with triton",
        f"/results/{unbeaten}": f"Speed-up {DASH} PyTorch's call stays",
        f"/results/{unraced}": f"Speed-up {DASH} no baseline",
    }
    for path, words in said.items():
        page = text_of(site.get(path))
        assert words in page
        assert "no library kernel" in page
        assert "default kept" not in page
        assert path == "/results" or "1.00x" not in page


def test_each_summary_says_how_much_it_covers(site, database):
    database.backup.restore([without_lt_kernel(), without_lt_kernel(target=H100, pytorch_us=None)])
    database.demand.record(MI300X.id, [Demand(problem=EXPERTS.with_n(n)) for n in (256, 4096)])
    database.labels.add(MI300X.id, "decode", [EXPERTS, EXPERTS.with_n(256)])

    assert "1.50x on 2.9% of tunable FLOPs asked for" in text_of(site.get("/"))
    assert "1.50x on 2.9% of the FLOPs of the tunable GEMMs asked for" in text_of(
        site.get(f"/targets/{MI300X.id}")
    )
    assert "calls none on 100% of the FLOPs" in text_of(site.get(f"/targets/{H100.id}"))
    compared = text_of(site.get("/compare?first=mi300x&second=h100&label=decode"))
    assert (
        "33.3% of the FLOPs of the tunable GEMMs asked for on the first, and 100% on the second" in compared
    )
    assert f"untuned {DASH} the same for the libraries' own picks, leaving out 1" in compared
    for label, share in ((None, "2.9%"), ("decode", "33.3%")):
        report = render_report(collect_chapters(database, MI300X, limit=9, with_evidence=1, label=label))
        assert f"on {share} of the FLOPs of the tunable GEMMs asked for" in report


def test_the_plots_mark_no_fallback_and_no_point_without_a_baseline(database):
    raced = without_lt_kernel(runners_up=[Timing(solution=tiling("64x64"), time_us=20)], screened_us=[20, 25])
    assert [key.label for key in plots.finalists_plot(raced).legend] == ["winner (triton)", "other finalist"]
    assert "PyTorch's call, 30.0 µs" in [key.label for key in plots.candidates_plot(raced).legend]

    layer = [
        database.results.add(without_lt_kernel(BLOCK_SCALED.with_n(n), pytorch_us=time_us))
        for n, time_us in ((1, 30), (2, None), (3, 40))
    ]
    plot = plots.token_plot(layer)
    assert ([dot.at for dot in plot.dots], plot.y.title) == (
        [(1, 1.5), (3, 2)],
        "Speed-up over PyTorch's call",
    )


def test_the_job_form_takes_scales(site, database):
    database.targets.add(H100)
    form = {"shapes": "256x8x128", "dtype": "f8e4m3", "scales": "block"}
    assert 'name="scales"' in site.get("/jobs").text
    assert "f8e4m3 NN 256x8x128 scales=block2d,block" in text_of(site.post("/jobs", data=form))
    assert "“Scales (fp8)” is for fp8" in alert_in(site.post("/jobs", data=form | {"dtype": "bf16"}))


def test_a_results_page_says_why_a_finalist_looks_faster_than_the_winner(site, database):
    stored = database.results.add(make_result(runners_up=[Timing(solution=tiling("other"), time_us=1)]))
    assert "timed again in fresh rounds" in text_of(site.get(f"/results/{stored.id}"))
