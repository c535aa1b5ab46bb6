"""A program that was written for the release still imports, and each of its calls still binds."""

import json
from importlib.util import find_spec

from tests.released.comparison import assert_kept
from tests.released.helpers import FILES, SCRIPTS
from tests.support import lacking

# What docs/architecture.md called public in the release, and all that those names take, return and raise.
PUBLIC = {
    "gemmtune": "Client GemmtuneError Problem Result Solution Target",
    "gemmtune.client": "BadOperand Client NotPrepared Stats",
    "gemmtune.client.api": "Api",
    "gemmtune.client.connection": "Denied ServiceUnavailable",
    "gemmtune.errors": "DeviceUnavailable GemmtuneError LibraryError OutOfMemory Untunable",
    "gemmtune.formats.readers": "Origin ReadOptions Skipped TooLarge Unreadable Winner Workload "
    "read_workload",
    "gemmtune.model": "ITEM_BYTES SMALL_WORKSPACE_BYTES Backend Choice ComputeType Config DType Demand "
    "Matrix Problem Rejection Result Settings Solution Target Timing Value explain parse_dtype",
    "gemmtune.model.fleet": "Assignment Guess Guidance Job JobItem JobState Page ResultFilter StoredResult "
    "TargetSummary Wanted Worker WorkerStatus "
    "DatabaseUnavailable DatabaseUnusable LeaseLost NotFound QueueFull Refused",
    "gemmtune.model.wire": "Answer SolveOptions",
}


def test_the_public_names_take_the_same_calls(released, today):
    paths = [f"{module}:{name}" for module, names in PUBLIC.items() for name in names.split()]
    old = released.python(SCRIPTS / "describe_python.py", *paths)
    assert old["gemmtune.client.api:Api"]["results"]["withdrawn"]["limit"]["default"] == 100
    assert_kept(old, today.python(SCRIPTS / "describe_python.py", *paths))


def test_so_do_those_of_the_pytorch_integration(today):
    if not find_spec("torch"):
        lacking("torch", "PyTorch is not installed")
    # What the script printed in the release. Asking again would import PyTorch twice, which takes seconds.
    old = json.loads((FILES / "pytorch.json").read_bytes())
    assert_kept(old, today.python(SCRIPTS / "describe_python.py", *old))
