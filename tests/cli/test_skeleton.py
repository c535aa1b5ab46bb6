import io
import os
import pkgutil
import subprocess
import sys

import pytest

from gemmtune import __version__
from gemmtune import cli as cli_package
from gemmtune.cache import Database
from gemmtune.cli import list_
from gemmtune.cli.options.store import StoreOptions
from gemmtune.cli.output import printable
from gemmtune.cli.tables import print_results
from gemmtune.errors import GemmtuneError
from gemmtune.model import Solution
from gemmtune.model.target import match_target
from gemmtune.units import figure, format_bytes, parse_bytes
from tests.factories import H100, LAYER, MI300X, make_result
from tests.support.cli import GEMMTUNE, run_gemmtune


def modules_loaded_by(*command):
    timed = run_gemmtune(*command, env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"})
    return {line.rpartition("|")[2].strip() for line in timed.stderr.splitlines()}


@pytest.mark.parametrize("option", ["--help", "--version"])
def test_help_loads_nothing_heavy(option):
    loaded = modules_loaded_by(option)
    assert "gemmtune.cli.app" in loaded
    heavy = {"sqlalchemy", "fastapi", "numpy", "httpx", "jinja2", "torch", "gemmtune.model", "gemmtune.tuner"}
    assert not loaded & heavy


def test_only_the_commands_that_always_need_a_heavy_library_import_it():
    commands = {module.name for module in pkgutil.iter_modules(cli_package.__path__)} - {"serve", "token"}
    imports = "; ".join(f"import gemmtune.cli.{name}" for name in sorted(commands))
    script = f"import sys; {imports}; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "gemmtune.cli.tune" in loaded
    assert not loaded & {"sqlalchemy", "fastapi", "numpy", "torch", "ray", "cuda", "nvmath", "rocm"}


def test_a_command_loads_only_the_store_that_it_uses(server):
    assert modules_loaded_by("list") & {"sqlalchemy", "httpx"} == {"sqlalchemy"}
    assert modules_loaded_by("list", "--server", server.url) & {"sqlalchemy", "httpx", "numpy"} == {"httpx"}


def test_an_unknown_command_is_wrong_usage(cli):
    assert "No such command 'tuen'" in cli("tuen", status=2).stderr


def test_version(cli):
    assert cli("--version").stdout == f"gemmtune {__version__}\n"


def test_a_refused_value_is_one_line_that_names_it(cli):
    outcome = cli("list", "--dtype", "uint8", "--json", status=1)
    assert outcome.stdout == ""
    [line] = outcome.stderr.splitlines()
    assert line.startswith("Error: dtype: unsigned type 'uint8'")


def test_a_file_that_cannot_be_written_is_named(cli, tmp_path):
    path = tmp_path / "absent" / "report.html"
    assert cli("report", "-o", path, status=1).stderr == f"Error: {path}: No such file or directory\n"


def test_a_fault_of_ours_keeps_its_traceback(cli, monkeypatch):
    monkeypatch.setattr(list_, "find_results", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        cli("list")


def test_ctrl_c_exits_with_130(cli, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(list_, "find_results", interrupt)
    assert cli("list", status=130).stderr.strip() == ""


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_a_closed_pipe_ends_the_command_quietly(tmp_path, options):
    with Database(tmp_path / "results.db") as db:
        db.results.add(make_result())
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        command = [*GEMMTUNE, "list", "--db", db.location, *options]
        done = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, timeout=300)
    assert (done.returncode, done.stderr) == (1, b"")


def test_what_the_terminal_cannot_show_is_spelled_out(tmp_path):
    with Database(tmp_path / "results.db") as db:
        db.results.add(make_result(target=H100, solution=Solution(name="Zoë")))
    command = [*GEMMTUNE, "list", "--db", db.location]
    listed = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "ascii"}, timeout=300)
    assert rb"Zo\xeb" in listed


def test_control_characters_are_spelled_out():
    assert printable("a\x1b[2J\n\x9b\u202e\udc80é") == r"a\x1b[2J\n\x9b\u202e\udc80é"


def test_an_option_overrules_the_other_ones_variable(monkeypatch):
    def chosen_server(db, server):
        return StoreOptions(db, server).chosen_server

    url = "http://localhost:8000"
    with pytest.raises(GemmtuneError, match="one place"):
        chosen_server("results.db", url)
    monkeypatch.setenv("GEMMTUNE_SERVER", url)
    assert chosen_server("results.db", url) is None
    monkeypatch.setenv("GEMMTUNE_DB", "results.db")
    assert chosen_server("results.db", "http://localhost:9000") == "http://localhost:9000"


@pytest.mark.parametrize("wanted", [H100.id, H100.id[:8].upper(), H100.id[3:11], "h100", "sm_90", "cublaslt"])
def test_a_target_answers_to_its_id_device_and_backend(wanted):
    assert match_target([MI300X, H100], wanted) == H100


@pytest.mark.parametrize(("wanted", "cause"), [(None, "several"), ("t1-", "several"), ("B200", "no target")])
def test_an_unclear_target_is_refused_with_the_choices(wanted, cause):
    with pytest.raises(GemmtuneError, match=f"{cause}.*{MI300X.id}.*{H100.id}"):
        match_target([MI300X, H100], wanted)


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_the_table_fits_80_columns_and_keeps_every_figure(monkeypatch):
    monkeypatch.setattr(sys, "stdout", Terminal())
    monkeypatch.setenv("TERM", "dumb")
    wordy = LAYER.replace(lda=8192, ldb=8192, beta=1, epilogue="gelu_bias")
    print_results([make_result(), make_result(wordy, time_us=12_345.6)], ids=["0a1b2c3d", "4e5f6a7b"])
    lines = sys.stdout.getvalue().splitlines()
    assert max(map(len, lines)) <= 80
    for word in ("0a1b2c3d", "6144x128x4096", "gelu_bias", "12,346", "1.25x"):
        assert any(word in line for line in lines)


def test_in_a_pipe_a_row_is_one_whole_line(capsys):
    name = "[bold]:smile:" + "x" * 300
    print_results([make_result(solution=Solution(name=name), verified=False)])
    row = capsys.readouterr().out.splitlines()[-1]
    assert row.startswith(f"{LAYER} (unchecked)")
    assert row.endswith(name)


@pytest.mark.parametrize(
    ("value", "text"), [(0, "0"), (0.012345, "0.0123"), (9.996, "10.0"), (40, "40.0"), (12_345.6, "12,346")]
)
def test_figures_have_three_digits_and_no_exponent(value, text):
    assert figure(value) == text


@pytest.mark.parametrize(
    ("typed", "shown"), [("0", "0 B"), ("1536", "1.5 KiB"), ("32mb", "32 MiB"), ("2 GiB", "2 GiB")]
)
def test_sizes_are_read_and_written(typed, shown):
    assert format_bytes(parse_bytes(typed)) == shown


@pytest.mark.parametrize("typed", ["", "-1", "much", "1e9", "32 MiBs"])
def test_what_is_not_a_size_is_refused(typed):
    with pytest.raises(ValueError, match="is not a size"):
        parse_bytes(typed)
