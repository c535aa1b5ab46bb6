"""The four plots, as marks in the data's own units. `templates/plot.html` draws them as SVG."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from gemmtune.evidence import baseline_name, claimed_speedup, gain, has_baseline, lt_role, role
from gemmtune.model import Problem, Result, StoredResult
from gemmtune.model.roofline import Roofline, precision, speed_tflops
from gemmtune.service.pages.axes import Axis, Tick, linear_axis, log_axis
from gemmtune.units import counted, figure

_MOST_FINALISTS = 12
_MOST_SAMPLES = 60
# The slowest candidates take 20 times as long as the default, and would squeeze it onto the winner.
_SLOWEST_OVER_DEFAULT = 2

Point = tuple[float, float]


@dataclass(frozen=True, slots=True)
class Dot:
    """`look` holds CSS classes, here and below."""

    at: Point
    look: str
    tip: str = ""
    result_id: str = ""


@dataclass(frozen=True, slots=True)
class Line:
    start: Point
    end: Point
    look: str


@dataclass(frozen=True, slots=True)
class Key:
    label: str
    look: str
    is_line: bool = False


@dataclass(frozen=True, slots=True)
class Plot:
    """Positions are percentages, so a plot follows the page's width while its text keeps its size."""

    title: str
    subject: str
    caption: str
    x: Axis
    y: Axis
    lines: Sequence[Line]
    dots: Sequence[Dot]
    legend: Sequence[Key]

    def across(self, value: float) -> str:
        return f"{self.x.share(value):.2%}"

    def down(self, value: float) -> str:
        return f"{1 - self.y.share(value):.2%}"


def roofline(shown: Sequence[StoredResult]) -> Plot:
    """One or more results of one target, under ceilings that are the best of these same results."""
    by_precision: dict[str, list[StoredResult]] = defaultdict(list)
    for result in shown:
        by_precision[precision(result.problem)].append(result)
    points = {result.id: (_intensity(result.problem), speed_tflops(result)) for result in shown}
    x = log_axis("Arithmetic intensity (FLOP/byte, log)", (point[0] for point in points.values()))
    y = log_axis("Tuned speed (TFLOP/s, log)", (point[1] for point in points.values()))
    ceilings = Roofline.of(shown)
    best_tb_per_s = ceilings.tb_per_s
    top = max(speed for _, speed in points.values())
    left = max(x.low, y.low / best_tb_per_s)
    lines = [Line((left, left * best_tb_per_s), (top / best_tb_per_s, top), "plain dashed")]
    dots: list[Dot] = []
    legend: list[Key] = []
    for number, (name, group) in enumerate(sorted(by_precision.items())):
        look = f"series-{number}"  # the style sheet has a colour for every type
        peak = ceilings.tflops_by_precision[name]
        lines.append(Line((max(x.low, peak / best_tb_per_s), peak), (x.high, peak), f"{look} dashed"))
        dots += [_result_dot(result, points[result.id], look) for result in group]
        legend.append(Key(f"{name}, best measured {figure(peak)} TFLOP/s", look))
    legend.append(Key(f"best measured {figure(best_tb_per_s * 1000)} GB/s", "plain dashed", is_line=True))
    if not all(result.beats_default for result in shown):
        legend.append(Key(_hollow_label(shown), "plain hollow"))
    caption = (
        f"The ceilings are the best measured among the {counted(len(shown), 'result')} plotted, "
        "not the hardware's limits. Bytes count each operand once."
    )
    if any(result.problem.groups for result in shown):
        caption += " Of grouped weights, they count those that a random routing would use."
    return Plot("Roofline", shown[0].target.device_name, caption, x, y, lines, dots, legend)


def token_plot(layer: Sequence[StoredResult]) -> Plot | None:
    """Results of one target and one `Problem.family`. None unless those with a baseline differ in n."""
    ordered = sorted(filter(has_baseline, layer), key=lambda result: result.problem.n)
    points = [(result.problem.n, result.winner.speedup) for result in ordered]
    counts = {n for n, _ in points}
    if len(counts) < 2:
        return None
    is_grouped = bool(ordered[0].problem.groups)
    baselines = " or ".join(sorted(set(map(baseline_name, ordered)), reverse=True))
    x = log_axis(f"{'Rows' if is_grouped else 'Tokens'} (n, log)", counts, base=2)
    # A fixed least range keeps a gain of 1% from filling the plot.
    y = linear_axis(f"Speed-up over {baselines}", [1.0, 1.1, *(speedup for _, speedup in points)], suffix="x")
    lines = [Line((x.low, 1), (x.high, 1), "plain dashed")]
    lines += [Line(start, end, "winner faint") for start, end in pairwise(points)]
    dots = [_result_dot(result, point, "winner") for result, point in zip(ordered, points, strict=True)]
    legend = [
        Key("faster kernel found", "winner"),
        Key(_hollow_label(ordered), "winner hollow"),
        Key(baselines, "plain dashed", is_line=True),
    ]
    caption = f"{len(counts):,} tuned token counts are plotted. The sizes in between were not measured."
    if is_grouped:
        caption = f"{len(counts):,} ranges of rows are plotted, each at its top, where it was timed."
    if left_out := len(layer) - len(ordered):
        caption += f" {left_out:,} with no baseline cannot be shown."
    subject = layer_name(ordered[0].problem.family)
    return Plot("Speed-up by token count", subject, caption, x, y, lines, dots, legend)


def candidates_plot(result: Result) -> Plot | None:
    times_us = sorted(result.screened_us)
    if not times_us:
        return None
    x = linear_axis("Share of candidates, fastest first", (0, 100), suffix="%")
    dots = [
        Dot((100 * (rank + 0.5) / len(times_us), time_us), "plain small", f"{figure(time_us)} µs")
        for rank, time_us in enumerate(times_us)
        if time_us <= _SLOWEST_OVER_DEFAULT * max(result.default_time_us, times_us[0])
    ]
    marked = _roles(result)
    if result.pytorch and not result.has_lt_kernel:
        marked.append((baseline_name(result), result.pytorch.time_us, "default"))
    y = linear_axis("Time (µs)", [*(dot.at[1] for dot in dots), *(time_us for _, time_us, _ in marked)])
    marked = [
        (name, time_us, f"{look} dashed" if look == "default" else look) for name, time_us, look in marked
    ]
    lines = [Line((x.low, time_us), (x.high, time_us), look) for _, time_us, look in marked]
    legend = [Key(f"{name}, {figure(time_us)} µs", look, is_line=True) for name, time_us, look in marked]
    legend.append(Key("candidate", "plain small"))
    caption = "Dots are the quick first timings, which are rougher than the final ones that the lines mark."
    if len(dots) < len(times_us):
        caption += f" The slowest {1 - len(dots) / len(times_us):.0%} lie above the plot."
    subject = f"{result.candidates_timed:,} timed" if result.candidates_timed else ""
    return Plot("Candidates", subject, caption, x, y, lines, dots, legend)


def finalists_plot(result: Result) -> Plot | None:
    """One row a finalist, numbered as in the table of finalists."""
    ranked = [
        (rank, timing)
        for rank, timing in enumerate(result.runners_up, start=1)
        if rank <= _MOST_FINALISTS or role(result, timing.solution)
    ]
    if not ranked:
        return None
    lines, dots, ticks = [], [], []
    for row, (rank, timing) in enumerate(ranked):
        look = role(result, timing.solution).partition(" ")[0] or "plain"
        ticks.append(Tick(-row, f"#{rank}"))
        lines.append(Line((timing.time_us, -row - 0.3), (timing.time_us, -row + 0.3), f"{look} bold"))
        samples_us = timing.samples_us[:: len(timing.samples_us) // _MOST_SAMPLES + 1]
        dots += [
            Dot((time_us, -row), f"{look} small faint", f"{figure(time_us)} µs") for time_us in samples_us
        ]
    x = linear_axis("Time (µs)", [*(dot.at[0] for dot in dots), *(timing.time_us for _, timing in ranked)])
    y = Axis("Finalist", 0.4 - len(ranked), 0.6, tuple(ticks))
    legend = [Key(name, look) for name, _, look in _roles(result)]
    legend.append(Key("other finalist", "plain"))
    caption = "Each dot is one round of the race, and each bar a median."
    return Plot(
        "Finalists' spread", f"{len(ranked)} of {len(result.runners_up)}", caption, x, y, lines, dots, legend
    )


def layers(results: Sequence[StoredResult]) -> list[list[StoredResult]]:
    """Results by `Problem.family`, the layer with the most results first."""
    by_family: dict[str, list[StoredResult]] = defaultdict(list)
    for result in results:
        by_family[result.problem.family].append(result)
    return sorted(by_family.values(), key=len, reverse=True)


def layer_name(family: str) -> str:
    """A family without its key version, with `n` where the token count goes."""
    return family.partition(" ")[2].replace("x*x", " x n x ")


def _roles(result: Result) -> list[tuple[str, float, str]]:
    """The name, time and look of each solution that a plot marks."""
    best = result.best
    roles = [(f"winner ({best.solution.provider})", best.time_us, "winner")] if best else []
    if result.has_lt_kernel:
        roles.append((lt_role(result), result.time_us, "fallback" if best else "winner"))
    return roles if result.is_default else [*roles, ("default", result.default_time_us, "default")]


def _hollow_label(results: Sequence[Result]) -> str:
    return "default kept" if all(map(claimed_speedup, results)) else "no speed-up claimed"


def _intensity(problem: Problem) -> float:
    """FLOP for each byte that must cross the memory bus."""
    return problem.flops / problem.traffic_bytes


def _result_dot(result: StoredResult, at: Point, look: str) -> Dot:
    tip = f"{result.problem}: {figure(speed_tflops(result))} TFLOP/s, {gain(result)}"
    return Dot(at, look if result.beats_default else f"{look} hollow", tip, result.id)
