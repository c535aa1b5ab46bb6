"""The files that the release wrote, and the scripts that run inside either copy of gemmtune."""

import json
from pathlib import Path

SCRIPTS = Path(__file__).parent / "scripts"
FILES = Path(__file__).parent / "files"
# These three were written by scripts/write_files.py. Never write them again with newer code.
BACKUP = FILES / "backup.jsonl"
SNAPSHOT = FILES / "snapshot.jsonl"
LISTING = FILES / "list.jsonl"

# Ids in those files, as the release computed them.
MI300X_ID = "t1-f641323d4a9ead04"
H100_ID = "t1-367d371806eed5a5"
WITH_EVIDENCE_ID = "bd28830803e73e23c962"


def rows_of(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def in_order(rows):
    """Oldest first. A listing's own order is that in which its database received the results."""
    return sorted(rows, key=lambda row: row["created_at"])


def run_commands(release, folder, commands):
    """Run command lines in `folder`, in order and in one process. Gives each one's JSON objects."""
    folder.mkdir(exist_ok=True)
    printed = release.python(SCRIPTS / "run_commands.py", folder, *commands)
    return dict(zip(commands, printed, strict=True))
