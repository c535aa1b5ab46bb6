"""read_sources.py WIDTH SOURCE...: the time of what a client runs for the plain layers of 1 to 4 tokens.

A source `quarantine=ID` instead has the service before it quarantine that result, and asks that client again.
"""

import json
import sys

from gemmtune import Client, Problem
from gemmtune.client.api import Api

seen, address, client = {}, None, None
for source in sys.argv[2:]:
    if source.startswith("quarantine="):
        with Api(address) as api:
            api.results.quarantine(source.partition("=")[2])
        client.refresh()
    else:
        address, client = source, Client(source, device="cpu", timeout_s=120, borrow=True)
    results = (client.solve(Problem.linear(tokens, 12, int(sys.argv[1]), "f32")) for tokens in (1, 2, 3, 4))
    seen[source] = {"time_us": [each and each.time_us for each in results], "error": client.stats().error}
print(json.dumps(seen))
