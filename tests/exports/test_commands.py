import gzip
import os
from pathlib import Path

import pytest

from gemmtune.atomic import write_atomically
from gemmtune.model import Problem
from tests.exports.samples import amd_target, exported, like_for, rocm_validators, withdrawn, won
from tests.factories import H100, LAYER, MI300X

OVERRIDE = ("export", "--format", "hipblaslt-override")
TUNABLEOP = ("export", "--format", "tunableop", "--allow-unconfirmed")
BACKUP = ("export", "--format", "jsonl")
ROCBLAS_ROW = "GemmTunableOp_Half_NN,nn_8_8_8_ld_8_8_8,Gemm_Rocblas_-5,0.1\n"
DEFAULT_ROW = ROCBLAS_ROW.replace("Gemm_Rocblas_-5", "Default")
WINNER_ROW = "GemmTunableOp_BFloat16_TN,tn_6144_128_4096_ld_4096_4096_6144,Gemm_Hipblaslt_99,0.1\n"


def test_export_reports_each_result_left_out(cli, stored):
    stored(won(), won(LAYER.with_n(1), is_default=True), won(LAYER.replace(epilogue="bias")))
    said = cli(*OVERRIDE, "-o", "out.txt").stderr
    assert "Left out bf16 TN 6144x1x4096: the library's default won" in said
    assert "Left out bf16 TN 6144x128x4096 bias: it collides" in said
    assert "could not confirm" in said
    assert "Wrote out.txt: 1 row" in said
    [report] = cli(*OVERRIDE, "-o", "out.txt", "--json").objects
    assert [omission["reason"] for omission in report["left_out"]] == ["default_won", "collision"]


def test_an_export_without_rows_fails_and_does_not_say_to_load_it(cli, stored):
    stored(won(is_default=True))
    said = cli("export", "--format", "aiter", "-o", "out.csv", status=1).stderr
    assert "the library's default won" in said
    assert "Error: no result gave a row. Leave the tool on its defaults" in said
    assert "AITER_CONFIG_GEMM_BF16" not in said
    assert cli(*OVERRIDE, "-o", "out.txt", "--json", status=1).objects[0]["rows"] == 0

    stored(won(LAYER.with_n(1)))
    assert "HIPBLASLT_TUNING_OVERRIDE_FILE" in cli(*OVERRIDE, "-o", "out.txt").stderr


def test_without_an_output_the_file_alone_goes_to_standard_output(cli, stored):
    stored(won())
    assert cli(*OVERRIDE).stdout == exported("hipblaslt-override", won()).text


def test_of_several_targets_one_must_be_chosen_unless_only_one_suits(cli, stored):
    stored(won(), won(target=H100))
    cli(*OVERRIDE)
    stored(won(index=8, target=amd_target(device_name="MI325X")))
    assert MI300X.id in cli(*OVERRIDE, status=1).stderr
    assert cli(*OVERRIDE, "--target", "mi325").stdout.endswith(",8\n")


def test_a_file_that_is_there_keeps_its_rows_unless_it_is_overwritten(cli, stored):
    stored(won())
    Path("tuned0.csv").write_text(rocm_validators() + ROCBLAS_ROW)
    cli(*TUNABLEOP, "-o", "tuned0.csv")
    assert ROCBLAS_ROW in Path("tuned0.csv").read_text()
    cli(*TUNABLEOP, "-o", "tuned0.csv", "--like", "tuned0.csv", "--overwrite")
    assert ROCBLAS_ROW not in Path("tuned0.csv").read_text()
    assert "Gemm_Hipblaslt_7" in Path("tuned0.csv").read_text()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("delimiter", [",", ";"])
def test_a_file_saved_by_a_spreadsheet_merges_like_a_clean_one(cli, stored, encoding, delimiter):
    stored(won())
    clean = rocm_validators() + ROCBLAS_ROW
    Path("saved.csv").write_text((clean + ",,,\n").replace(",", delimiter), encoding, newline="\r\n")
    merged = cli(*TUNABLEOP, "--merge", "saved.csv").stdout
    assert merged == exported("tunableop", won(), merge=clean).text


def test_a_refused_export_leaves_the_output_as_it_was(cli, stored):
    stored(won())
    Path("notes.txt").write_text("precious")
    assert "--overwrite" in cli(*OVERRIDE, "-o", "notes.txt", status=1).stderr
    assert Path("notes.txt").read_text() == "precious"


@pytest.mark.parametrize("name", ["tunableop", "aiter", "migraphx"])
def test_a_tool_without_a_fallback_gets_unconfirmed_rows_only_when_they_are_allowed(cli, stored, name):
    stored(won())
    like = like_for(name)
    earlier = exported(name, won(index=3), like=like).text
    Path("out").write_text(earlier)
    said = " ".join(cli("export", "--format", name, "-o", "out", status=1).stderr.split())
    assert "--allow-unconfirmed" in said
    assert "on such a GPU, with --server" in said
    assert Path("out").read_text() == earlier

    assert "could not confirm" in cli("export", "--format", name, "-o", "out", "--allow-unconfirmed").stderr
    assert Path("out").read_text() == exported(name, won(), like=like).text


def test_taking_the_last_row_out_of_a_file_needs_no_gpu(cli, stored):
    Path("out").write_text(exported("aiter", won()).text)
    stored(withdrawn(won()))
    said = cli("export", "--format", "aiter", "-o", "out").stderr
    assert "withdrawn" in said
    assert "AITER_CONFIG_GEMM_BF16" not in said
    assert "hipblaslt" not in Path("out").read_text()


@pytest.fixture
def install_pytorch(tmp_path, monkeypatch):
    """No PyTorch here has a GPU, so this stands in for the three calls that an export makes of one."""

    def install(validators):
        pairs = [tuple(line.split(",")[1:]) for line in validators.splitlines()]
        (tmp_path / "torch.py").write_text(
            "from types import SimpleNamespace as Names\n"
            "__version__ = '2.9.1'\n"
            f"tunable = Names(get_validators=lambda: {pairs})\n"
            f"cuda = Names(is_available=lambda: {bool(pairs)}, set_device=int, tunable=tunable)\n"
        )
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    return install


def test_validators_come_from_the_installed_pytorch(cli, stored, install_pytorch):
    stored(won())
    install_pytorch(rocm_validators())
    assert cli(*TUNABLEOP).stdout.startswith(rocm_validators())


def test_a_pytorch_without_a_gpu_is_no_source_of_validators(cli, stored, install_pytorch):
    stored(won())
    install_pytorch("")
    said = cli(*TUNABLEOP, status=1).stderr
    assert "sees no GPU" in said
    assert "--like" in said


@pytest.mark.parametrize(
    ("arguments", "why"),
    [
        (("export", "--format", "xml"), "use one of jsonl, tunableop"),
        ((*OVERRIDE, "-o", "missing/out.txt"), "missing/out.txt: No such file"),
        ((*OVERRIDE, "-o", "."), "Is a directory"),
        ((*OVERRIDE, "--merge", "missing.txt"), "missing.txt: No such file"),
        (("import", "missing.jsonl"), "missing.jsonl: No such file"),
    ],
)
def test_bad_arguments_get_a_sentence(cli, stored, arguments, why):
    stored(won())
    assert why in cli(*arguments, status=1).stderr


def test_a_backup_cannot_be_written_over_its_own_database(cli, stored):
    database = stored(won())
    assert "database" in cli(*BACKUP, "-o", "results.db", status=1).stderr
    assert len(list(database.backup.dump())) == 1


def test_a_write_that_fails_halfway_leaves_the_old_file_and_no_draft(tmp_path):
    def chunks():
        yield "new"
        raise KeyboardInterrupt

    (tmp_path / "out").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_atomically(tmp_path / "out", chunks())
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_writing_follows_a_link_and_keeps_permissions(tmp_path):
    (tmp_path / "real").touch(0o600)
    (tmp_path / "link").symlink_to("real")
    write_atomically(tmp_path / "link", ["new"])
    assert (tmp_path / "real").read_text() == "new"
    assert os.stat(tmp_path / "link").st_mode & 0o777 == 0o600


def test_a_packed_backup_on_standard_input_restores_to_the_same_bytes(cli, stored):
    stored(won(calls=5), won(target=H100, verified=False))
    backup = cli(*BACKUP).stdout
    said = cli("import", "-", "--db", "new.db", stdin=gzip.compress(backup.encode())).stdout
    assert "Imported 2 results" in said
    assert cli(*BACKUP, "--db", "new.db").stdout == backup
    assert "2 already there" in cli("import", "-", "--db", "new.db", stdin=backup).stdout


def test_a_backup_can_be_of_one_target(cli, stored):
    stored(won(), won(target=H100))
    assert [line["target"]["id"] for line in cli(*BACKUP, "--target", H100.id).objects] == [H100.id]


@pytest.mark.parametrize(
    "damage",
    [lambda line: line[:200], lambda line: line.replace('"m":6144', '"m":-1'), lambda line: "[1]"],
    ids=["cut short", "impossible", "not an object"],
)
def test_a_damaged_backup_names_its_line_and_imports_nothing(cli, stored, damage):
    stored(won(), won(LAYER.with_n(1)))
    first, second = cli(*BACKUP).stdout.splitlines()
    said = cli("import", "-", "--db", "new.db", stdin=f"{first}\n{damage(second)}\n", status=1).stderr
    assert "line 2" in said
    assert cli(*BACKUP, "--db", "new.db").stdout == ""


def test_another_tools_winners_are_hints_and_never_results(cli, stored):
    database = stored(won(LAYER.replace(k=64, lda=64, ldb=64)))
    [imported] = cli("import", "-", "--json", stdin=rocm_validators() + WINNER_ROW + DEFAULT_ROW).objects
    assert (imported["guesses"], imported["results"]) == (1, 0)
    assert "1 problem had no" in imported["notes"][-1]
    assert database.results.lookup(MI300X.id, [LAYER], allow_unverified=True) == [None]
    assert 99 in [hint.index for hint in database.results.guidance(MI300X, LAYER).hints]


def test_a_rocblas_row_is_a_hint_for_that_provider(cli, stored):
    database = stored(won())
    cli("import", "-", stdin=rocm_validators() + ROCBLAS_ROW)
    [hint] = database.results.guidance(MI300X, Problem(m=8, n=8, k=8, dtype="f16")).hints
    assert (hint.provider, hint.index) == ("rocblas", -5)


def test_a_file_without_winners_is_sent_to_tune(cli, stored):
    assert "gemmtune tune" in cli("import", "-", stdin=rocm_validators() + DEFAULT_ROW, status=1).stderr
