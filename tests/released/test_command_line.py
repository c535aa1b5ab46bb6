"""A script that was written for the released commands still runs, and still finds what it reads."""

import json
import shutil

from tests.released.comparison import assert_kept, steady
from tests.released.helpers import BACKUP, SCRIPTS, SNAPSHOT, WITH_EVIDENCE_ID, rows_of, run_commands

ON_MADE_UP_RESULTS = [
    "import backup.jsonl",
    "list --target mi300x --faster --sort -speedup",
    "show 6144x128x4096",
    f"quarantine {WITH_EVIDENCE_ID} --reason NaNs",
    "quarantine",
    f"quarantine {WITH_EVIDENCE_ID} --release",
    f"rollback {WITH_EVIDENCE_ID}",
    "export --format jsonl -o copy.jsonl",
    "report -o report.html",
    "jobs submit 64x1x64 --tokens 1,8 --target h100 --priority 5 --budget 3 --workspace 1MiB",
    "jobs",
    "token create nodes --role worker",
    "token list",
    "token revoke nodes",
]


def test_every_command_argument_and_option_is_still_there(released, today):
    old = released.python(SCRIPTS / "describe_commands.py")
    assert old["token"]["create"]["--role"]["choices"]["admin"]
    assert_kept(old, today.python(SCRIPTS / "describe_commands.py"))


def test_the_json_output_holds_the_same_values(released, today, tmp_path):
    def printed(release, folder):
        folder.mkdir()
        shutil.copy(BACKUP, folder)
        commands = [f"{command} --json --db results.db" for command in ON_MADE_UP_RESULTS]
        return steady(run_commands(release, folder, [*commands, "shapes 64x1x32 --tokens 1,8 --json"]))

    old = printed(released, tmp_path / "released")
    assert all(old.values())
    assert_kept(old, printed(today, tmp_path / "today"))


def test_the_json_output_of_commands_that_use_a_device_has_the_same_keys(cli, tmp_path):
    def keys(*command):
        return cli(*command, "--device", "cpu", "--db", tmp_path / "results.db", "--json").objects[0].keys()

    released_result = rows_of(SNAPSHOT)[1]
    small = released_result | {"problem": {"m": 16, "n": 8, "k": 16, "dtype": "f32"}}
    cli("import", "-", "--db", tmp_path / "results.db", stdin=json.dumps(small))

    assert keys("retune", "--budget", 0.05) >= {*released_result, "old_time_us", "change"}
    assert keys("tune", "16x8x16", "--budget", 0.05) >= {*released_result}
    assert keys("verify") >= {"status", "reason", "detail", "id", "problem", "target", "solution"}
