"""save_snapshot.py source|pin FILE COPY: start a client from FILE, save its results and print its stats."""

import sys

from gemmtune import Client

role, path, copy = sys.argv[1:]
with Client(**{role: path}, device="cpu", timeout_s=120) as client:
    client.save(copy)
    print(client.stats().model_dump_json())
