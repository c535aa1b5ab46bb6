import pytest
from hypothesis import given
from hypothesis import strategies as st

from gemmtune.model import Problem, Solution, StoredResult, Timing
from gemmtune.service.pages import plots
from gemmtune.service.pages.axes import linear_axis, log_axis
from tests.factories import make_result
from tests.pages.samples import TOKEN_COUNTS, evidenced, layer_results, square

times_us = st.floats(1e-6, 1e12)
sizes = st.integers(1, 100_000)


def stored(results):
    return [StoredResult(**dict(result)) for result in results]


def assert_readable(axis, values):
    assert 1 <= len(axis.ticks) <= 6
    assert len({tick.label for tick in axis.ticks}) == len(axis.ticks)
    for tick in axis.ticks:
        assert float(tick.label.replace(",", "")) == pytest.approx(tick.value)
    for value in (*values, *(tick.value for tick in axis.ticks)):
        assert -1e-9 <= axis.share(value) <= 1 + 1e-9


@given(st.lists(times_us, min_size=1))
def test_an_axis_holds_its_values_and_has_a_few_true_labels(values):
    assert_readable(linear_axis("", values), values)
    assert_readable(log_axis("", values), values)


@given(st.lists(st.integers(1, 2**31), min_size=1))
def test_token_counts_are_marked_at_whole_powers_of_two(counts):
    axis = log_axis("", counts, base=2)
    assert_readable(axis, counts)
    assert all(int(tick.label.replace(",", "")).bit_count() == 1 for tick in axis.ticks)


def test_the_ceilings_are_the_best_of_the_results_shown():
    gemv = make_result(Problem(m=10_000, n=1, k=10_000, dtype="f16"), time_us=100)
    results = [gemv, make_result(square(10_000), time_us=4000), make_result(square(1000, "f32"), time_us=50)]
    assert [key.label for key in plots.roofline(stored(results)).legend] == [
        "f16, best measured 500 TFLOP/s",
        "f32, best measured 40.0 TFLOP/s",
        "best measured 2,000 GB/s",
    ]


@given(st.lists(st.tuples(sizes, sizes, st.sampled_from(["f16", "f64"]), times_us), min_size=1, max_size=5))
def test_a_roofline_stays_inside_its_frame(rows):
    results = [make_result(Problem(m=m, n=n, k=m, dtype=dtype), time_us=us) for m, n, dtype, us in rows]
    plot = plots.roofline(stored(results))
    ends = [end for line in plot.lines for end in (line.start, line.end)]
    for x, y in [*ends, *(dot.at for dot in plot.dots)]:
        assert -1e-6 <= plot.x.share(x) <= 1 + 1e-6
        assert -1e-6 <= plot.y.share(y) <= 1 + 1e-6


def test_a_layer_is_plotted_in_order_of_token_count():
    plot = plots.token_plot(stored(reversed(layer_results())))
    assert [dot.at for dot in plot.dots] == [(n, 50 / (40 + rank)) for rank, n in enumerate(TOKEN_COUNTS)]


def test_one_token_count_gives_no_plot():
    assert plots.token_plot(stored(layer_results()[:1])) is None


def test_the_winner_and_the_default_are_marked_among_the_candidates():
    lines = plots.candidates_plot(evidenced()).lines
    assert [(line.look, line.start[1]) for line in lines] == [("winner", 40), ("default dashed", 50)]


def test_hopeless_candidates_are_counted_instead_of_flattening_the_plot():
    plot = plots.candidates_plot(evidenced(screened_us=[41, 52, 99, 4000]))
    assert [dot.at for dot in plot.dots] == [(12.5, 41), (37.5, 52), (62.5, 99)]
    assert "The slowest 25% lie above" in plot.caption


def test_a_slow_default_is_still_plotted_among_many_finalists():
    crowd = [Timing(solution=Solution(index=100 + rank), time_us=45) for rank in range(40)]
    winner, _, default = evidenced().runners_up
    plot = plots.finalists_plot(evidenced(runners_up=[winner, *crowd, default]))
    assert (plot.y.ticks[-1].label, plot.lines[-1].look) == ("#42", "default bold")
    assert len(plot.y.ticks) < 20
