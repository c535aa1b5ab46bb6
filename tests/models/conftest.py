import pytest

from gemmtune.formats.readers.models import library
from gemmtune.formats.readers.models.choice import READER_VARIABLE
from tests.support import lacking


@pytest.fixture
def with_library(monkeypatch):
    """Tests that ask for this share one child process, so they are all in one file."""
    if not all(map(library.is_installed, ("transformers", "diffusers"))):
        lacking("models", "the extra `models` is not installed")
    monkeypatch.delenv(READER_VARIABLE)
    monkeypatch.setattr(library, "_IDLE_S", 30)
