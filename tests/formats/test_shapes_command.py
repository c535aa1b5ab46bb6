import gzip
from pathlib import Path

import pytest

from gemmtune.model import Problem
from tests.formats.samples import LAYER, LOGGED

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_problems_go_to_stdout_and_the_report_to_stderr(cli):
    outcome = cli("shapes", "-", stdin=gzip.compress(f"{LOGGED}\n[red]hello\n{LOGGED}\n".encode()))
    assert outcome.stdout == f"{LAYER}  2 calls\n"
    assert "1 line not understood" in outcome.stderr
    assert "standard input:2: in no format that gemmtune reads: [red]hello" in outcome.stderr


def test_json_is_a_problem_with_its_calls_and_reads_back(cli):
    first = cli("shapes", "--json", EXAMPLES / "workload.csv", EXAMPLES / "config.json", "--tp", 2)
    assert first.objects[0]["calls"] == 1600
    assert Problem.model_validate(first.objects[0], extra="ignore") == Problem.linear(1, 1024, 1536, "bf16")
    assert cli("shapes", "--json", "-", stdin=first.stdout).stdout == first.stdout


def test_shapes_take_a_type_transposes_and_token_counts(cli):
    outcome = cli("shapes", "96x1x64", "--dtype", "half", "--trans", "nt", "--tokens", "2,4", "--json")
    assert [(line["n"], line["ldb"], line["a_type"]) for line in outcome.objects] == [
        (2, 2, "f16"),
        (4, 4, "f16"),
    ]


def test_tp_without_a_model_is_pointed_out(cli):
    assert "--tp is not used" in cli("shapes", "1x1x1", "--tp", 2).stderr


@pytest.mark.parametrize(
    ("arguments", "status", "why"),
    [
        (["4096x128"], 1, "4096x128: there is no such file, and it is not a shape"),
        (["1x1x9999999999"], 1, "k: Input should be less than"),
        (["/"], 1, "it has no config.json"),
        (["1x1x1", "--dtype", "uint8"], 2, "--dtype: unsigned type"),
        (["1x1x1", "--tokens", "lots"], 2, "--tokens: 'lots' is not a token count"),
        (["1x1x1", "--groups", "0"], 2, "--groups: Input should be greater than or equal to 1"),
        (["1x1x1", "--scales", "mx"], 2, "--scales: 'mx' is not none"),
        (["1x1x1", "--tp", "0"], 2, "--tp: "),
    ],
)
def test_bad_arguments_get_a_sentence(cli, arguments, status, why):
    assert why in cli("shapes", *arguments, status=status).stderr
