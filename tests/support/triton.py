"""Triton, which the tests import only in processes of their own."""

from importlib.util import find_spec

import pytest

from tests.support import lacking


@pytest.fixture(scope="session")
def triton():
    if not find_spec("triton"):
        lacking("triton", "Triton is not installed")
