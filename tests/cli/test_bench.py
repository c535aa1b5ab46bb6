"""`gemmtune bench`, on commands that tell by a variable which way they are run."""

import json
import signal

import pytest

from gemmtune.client.stats import KEPT_DEFAULT, MISS, TUNED
from gemmtune.integrations.command_bench import CommandBench
from tests.support.waiting import started


def printing(untuned, tuned, outcome=TUNED):
    """The tuned run also counts a call with that outcome, as a PyTorch process would."""
    line = json.dumps({"pid": 1, "outcome": outcome, "calls": 1})
    count = f"echo '{line}' >>$GEMMTUNE_OUTCOMES_FILE" if outcome else "true"
    return ("--", "sh", "-c", f'if [ "$GEMMTUNE_RUN" = 1 ]; then {count}; {tuned}; else {untuned}; fi')


def test_the_last_figure_is_compared_and_each_way_goes_first_as_often(cli, tmp_path):
    log = tmp_path / "order"
    command = printing(
        f"printf u >>{log}; echo 1 tokens/s; echo 1,000.0 tokens/s",
        f"printf t >>{log}; printf '\\377 1 tokens/s\\r1250 tokens/s' >&2",
    )
    done = cli("bench", "--metric", r"([\d,.]+) tokens/s", "--higher-is-better", "--pairs", 6, *command)
    assert done.stdout.splitlines() == [
        "Median figure (higher is better): 1,000 untuned, 1,250 tuned.",
        "Faster with tuning: 1.250x (95% interval 1.250 to 1.250, 6 pairs).",
    ]
    assert "Warning" not in done.stderr
    order = log.read_text()
    assert sorted(order[at : at + 2] for at in range(1, len(order), 2)) == ["tu"] * 3 + ["ut"] * 3


@pytest.mark.parametrize(
    ("tuned", "pairs", "outcome"), [(4, 6, "slower"), (1, 6, "faster"), (2, 6, "noise"), (1, 5, "noise")]
)
def test_a_figure_is_a_time_unless_said_otherwise(cli, tuned, pairs, outcome):
    command = printing("echo 2", f"echo {tuned}")
    (line,) = cli("bench", "--metric", r"\d+", "--pairs", pairs, "--json", *command).objects
    assert (line["outcome"], line["ratio"]) == (outcome, pytest.approx(2 / tuned))
    assert (line["interval"] is None) == (pairs < 6)


@pytest.mark.parametrize(
    ("outcome", "tuned", "advice"),
    [(MISS, 4, "`gemmtune tune FILE`"), (KEPT_DEFAULT, 1, "best run as it is"), (None, 4, "own cost")],
)
def test_no_difference_is_put_down_to_tuning_if_no_tuned_kernel_ran(cli, outcome, tuned, advice):
    arguments = ("--metric", r"\d+", "--pairs", 6, *printing("echo 2", f"echo {tuned}", outcome))
    done = cli("bench", *arguments)
    lines = done.stdout.splitlines()
    assert lines[1].startswith("Nothing to compare: no call ran a tuned kernel.")
    assert advice in lines[-1]
    assert done.stderr.index("no call of the warm-up ran") < done.stderr.index("pair 1 of")
    assert cli("bench", "--json", *arguments).objects[0]["outcome"] == "nothing_tuned"


def test_a_loss_is_explained_by_what_a_process_costs_once(cli, monkeypatch):
    really_measure = CommandBench.measure

    def slower_when_tuned(runs, is_tuned):
        really_measure(runs, is_tuned)
        return 2 if is_tuned else 1

    monkeypatch.setattr(CommandBench, "measure", slower_when_tuned)
    said = cli("bench", *printing("true", "true")).stdout
    assert "Slower with tuning" in said
    assert "Wall time includes loading gemmtune" in said
    by_figure = cli("bench", "--metric", r"\d+", *printing("echo 1", "echo 1")).stdout
    assert "time several seconds" in by_figure
    assert "Wall time" not in by_figure


def test_without_a_metric_the_wall_time_counts(cli):
    (line,) = cli("bench", "--pairs", 1, "--warm-up", 0, "--json", *printing("sleep 0.3", "true")).objects
    assert line["untuned"][0] >= 0.3


def test_an_untuned_run_also_switches_off_a_program_that_enables_gemmtune_itself(cli):
    command = ("--", "sh", "-c", 'echo "1${GEMMTUNE_DISABLE:-0}"')
    (line,) = cli("bench", "--metric", r"\d+", "--pairs", 1, "--json", *command).objects
    assert (line["untuned"], line["tuned"]) == ([11], [10])


@pytest.mark.parametrize(
    ("arguments", "status", "messages"),
    [
        (printing("echo '[red]out of memory'; exit 3", "true"), 1, ["| [red]out of", "3 in a run without"]),
        (("--metric", "took", *printing("echo", "echo hello")), 1, ["| hello", "matches nothing"]),
        (("--metric", r"took \d", *printing("true", "echo took 5")), 1, ["'took 5'", "put (...)"]),
        (("--metric", r"[\d,]+", *printing("true", "echo 1,5")), 1, ["'1,5'"]),
        (("--metric", r"\d", *printing("true", "echo 0")), 1, ["not a positive number"]),
        (("--metric", "(", "--", "true"), 1, ["not a regular expression"]),
        (("--metric", "(a)(b)", "--", "true"), 1, ["one group"]),
        (("--higher-is-better", "--", "true"), 2, ["--metric"]),
        (("--", "no-such-program"), 127, ["no such command"]),
    ],
)
def test_a_failure_is_explained_and_gives_no_ratio(cli, arguments, status, messages):
    done = cli("bench", *arguments, status=status)
    assert [message for message in messages if message not in done.stderr] == []
    assert not done.stdout


def test_a_signal_ends_the_run_and_the_benchmark():
    with started("bench", "--", "sh", "-c", "kill -TERM $PPID; exec sleep 600") as process:
        assert (process.stdout.read(), process.wait()) == ("", -signal.SIGTERM)
