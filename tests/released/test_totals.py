"""The one place where release 0.1.0 sees anything of the new kinds: totals and titles."""

import httpx

from gemmtune.client.api import Api
from gemmtune.model import Settings
from tests.cache.kinds import BLOCK_SCALED, EXPERTS, without_lt_kernel
from tests.client.cpu import CPU
from tests.released.helpers import run_commands
from tests.worker.scripted import demands


def test_totals_and_titles_include_what_its_lists_leave_out(today, released, tmp_path):
    with today.server(tmp_path) as server, Api(server.url) as api:
        api.results.add(without_lt_kernel(EXPERTS, CPU))
        job = api.jobs.submit(CPU.id, demands(BLOCK_SCALED), Settings())
        commands = [f"{each} --json --server {server.url}" for each in ("list", "jobs")]
        listed, [seen] = run_commands(released, tmp_path, commands).values()
        [summary], items = (
            httpx.get(f"{server.url}/v1/{path}").json()["items"]
            for path in ("summaries", f"jobs/{job.id}/items")
        )

    assert (listed, items) == ([], [])
    assert (summary["results"], summary["faster"], summary["queued"]) == (1, 1, 1)
    assert (seen["title"], seen["total"]) == (str(BLOCK_SCALED), 1)
