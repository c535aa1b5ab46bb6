import os

import pytest


def is_required(part):
    return part in os.environ.get("GEMMTUNE_TEST_REQUIRE", "").split(",")


def lacking(part, why):
    """Skip a test that needs a real part, or fail it where GEMMTUNE_TEST_REQUIRE lists that part."""
    if is_required(part):
        pytest.fail(f"{part} is required here: {why}")
    pytest.skip(why)
