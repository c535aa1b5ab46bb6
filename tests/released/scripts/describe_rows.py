"""describe_rows.py BACKUP: print the names that are computed for each result in a backup."""

import json
import sys
from pathlib import Path

from gemmtune.model.fleet import StoredResult

rows = map(json.loads, Path(sys.argv[1]).read_bytes().splitlines())
results = [StoredResult.model_validate(row) for row in rows if "target" in row]
print(json.dumps([{"id": each.id, "target": each.target.id, "key": each.problem.key} for each in results]))
