"""hipBLASLt 0.12, which Debian does not have, imitated from its source by `rocm_6_4.cpp`."""

import subprocess
from pathlib import Path

import pytest

from gemmtune.errors import Untunable
from gemmtune.model import Settings
from gemmtune.tuner.devices import Device, open_library
from gemmtune.tuner.tuner import Tuner
from tests.hipblaslt.common import small
from tests.support.accuracy import assert_accurate
from tests.support.rig import GFX1201


@pytest.fixture(scope="module")
def old_tuner(rig, tmp_path_factory):
    library, source = tmp_path_factory.mktemp("rocm") / "libhipblaslt.so.0", Path(__file__).parent
    linking = ["-Wl,--no-as-needed", rig.path.resolve() / "lib/libhipblaslt.so"]
    subprocess.run(["g++", "-shared", "-fPIC", "-o", library, source / "rocm_6_4.cpp", *linking], check=True)
    with pytest.MonkeyPatch.context() as patch:
        rig.use(patch, GEMMTUNE_HIPBLASLT_FILE=library, **GFX1201)
        tuner = Tuner(Device("hip"))
    with tuner:
        assert tuner.target.version == "1201"
        yield tuner


@pytest.mark.parametrize("scales", ["row", "scalar"])
def test_fp8_is_tuned_with_each_kind_of_scale(old_tuner, scales):
    problem = small(dtype="f8e4m3", scale_a=scales, scale_b=scales, trans_b="N")
    result = old_tuner.tune(problem, Settings(budget_s=0.1))
    assert_accurate(result)
    assert result.rejections == ()


def _plan_fnuz():
    library = open_library(Device("hip"))
    library.target = library.target.model_copy(update={"version": "1201"})
    library.plan(small(dtype="f8e4m3fnuz"))


def test_the_other_fp8_encoding_never_reaches_a_library_that_would_take_it_for_its_own(rig):
    with pytest.raises(Untunable, match="gfx1201 has no FNUZ fp8; use f8e4m3 in place of f8e4m3fnuz"):
        rig.call(_plan_fnuz, **GFX1201)
