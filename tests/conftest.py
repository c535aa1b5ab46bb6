"""Fixtures that several test folders share live in `tests/support`, one module for each real part."""

import os
import pkgutil

import pytest
from hypothesis import HealthCheck, settings

from gemmtune.formats.readers.models.choice import READER_VARIABLE
from gemmtune.tuner.providers import DISABLING_VARIABLE
from tests import support

pytest_plugins = [module.name for module in pkgutil.iter_modules(support.__path__, "tests.support.")]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

# Other providers would slow down every search on a stand-in GPU. Their own tests let them in.
os.environ[DISABLING_VARIABLE] = "repack,rocblas,triton"
# Transformers would add seconds to every test that reads a model config. Its own tests let it in too.
os.environ[READER_VARIABLE] = "builtin"
_KEPT_VARIABLES = ("GEMMTUNE_TEST_", DISABLING_VARIABLE, READER_VARIABLE)


@pytest.fixture(autouse=True)
def _away_from_the_users_data(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith("GEMMTUNE_") and not name.startswith(_KEPT_VARIABLES):
            monkeypatch.delenv(name)
    # On a busy machine a client would otherwise start without its results. Tests of timeouts name their own.
    monkeypatch.setenv("GEMMTUNE_TIMEOUT_S", "60")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "xdg-data"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg-cache"))
