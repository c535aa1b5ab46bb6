"""run_commands.py FOLDER COMMAND...: print the JSON objects of each command. One process saves time."""

import io
import json
import os
import shlex
import sys
from contextlib import redirect_stdout

from gemmtune.cli import main


def objects_from(command):
    with redirect_stdout(io.TextIOWrapper(io.BytesIO(), encoding="utf-8")) as stdout:
        try:
            main(shlex.split(command))
        except SystemExit as stop:
            if stop.code:
                sys.exit(f"`{command}` ended with status {stop.code}")
    stdout.seek(0)
    return [json.loads(line) for line in stdout]


folder, *commands = sys.argv[1:]
os.chdir(folder)
print(json.dumps([objects_from(command) for command in commands]))
