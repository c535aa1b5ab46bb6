"""Finding and starting rocBLAS. The functions that are not tests run in a process on the rig."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from gemmtune.errors import Unfit
from gemmtune.tuner.backends.loading import loaded_copy
from gemmtune.tuner.rocblas.files import find_files
from tests.rocblas.common import shared_providers, small


def start_step_by_step():
    providers = shared_providers()
    runtime = providers.lt.runtime
    stream, free_bytes = runtime.create_stream(), runtime.memory_bytes()[0]
    assert [build.name for build in providers.availability().builds] == ["rocblas"]
    assert loaded_copy("librocblas") is None

    def plan(providers):
        return providers.plan("rocblas", small()).default(0)

    with pytest.raises(Unfit, match="while a graph is captured") as caught:
        runtime.capture(stream, lambda: plan(providers))
    assert caught.value.reason == "unavailable"

    # Only a client knows of a capture on a stream that does not block the null stream.
    with pytest.raises(Unfit, match="run the GEMM once before"):
        runtime.capture(stream, lambda: providers.require_warm_up("rocblas", stream))

    plan(providers)
    runtime.capture(stream, lambda: providers.require_warm_up("rocblas", stream))
    assert runtime.memory_bytes()[0] == free_bytes

    another = providers.open_another()
    with ThreadPoolExecutor(1) as other_thread:
        runtime.capture(stream, lambda: (plan(another), other_thread.submit(plan, another).result()))


def test_it_is_loaded_late_holds_no_memory_and_never_starts_in_a_capture(imitation_rig):
    imitation_rig.call(start_step_by_step)


def test_the_real_one_does_the_same(rocblas_5_rig):
    rocblas_5_rig.call(start_step_by_step)


def availability_with(providers, **variables):
    """For a process that had these from its start."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, str(value))
        find_files.cache_clear()
        another = providers.open_another()
    find_files.cache_clear()
    availability = another.availability()
    another.close()
    return availability


@pytest.mark.parametrize(
    ("variables", "why"),
    [
        ({"ROCBLAS_USE_HIPBLASLT": 1}, "passes its GEMMs to hipBLASLt"),
        ({"ROCBLAS_CHECK_NUMERICS": 2}, "with ROCBLAS_CHECK_NUMERICS"),
        ({"ROCBLAS_TENSILE_LIBPATH": "/nowhere"}, "has no kernels for gfx1100"),
        ({"GEMMTUNE_ROCBLAS_FILE": "/nowhere/librocblas.so"}, "GEMMTUNE_ROCBLAS_FILE must name"),
    ],
)
def test_it_says_why_it_is_not_available(imitated, variables, why):
    assert why in availability_with(imitated, **variables).refusals["rocblas"]


def test_other_tables_make_another_version(imitated, tmp_path):
    copy = shutil.copy(find_files("gfx1100").master_table, tmp_path)
    usual = imitated.availability().builds
    assert availability_with(imitated, ROCBLAS_TENSILE_LIBPATH=tmp_path).builds == usual
    with open(copy, "a") as table:
        table.write(", changed")
    assert availability_with(imitated, ROCBLAS_TENSILE_LIBPATH=tmp_path).builds != usual


def why_it_cannot_start():
    with pytest.raises(Unfit) as caught:
        shared_providers().plan("rocblas", small())
    return str(caught.value)


def test_a_rocblas_on_another_hip_runtime_is_refused(rocblas_5_rig, rig):
    settings = {"ROCM_PATH": rig.path, "GEMMTUNE_ROCBLAS_FILE": rocblas_5_rig.path / "lib/librocblas.so"}
    assert "name the rocBLAS of the same ROCm" in rocblas_5_rig.call(why_it_cannot_start, **settings)
