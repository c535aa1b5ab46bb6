"""Opening the library, and its own pick."""

import subprocess
import sys
from contextlib import closing
from unittest import mock

import pytest

from benchmarks.problems import parse_name
from gemmtune.errors import DeviceUnavailable, LibraryError, OutOfMemory, Untunable
from gemmtune.tuner.backends.loading import file_digest
from gemmtune.tuner.devices import Device, find_devices, open_library
from tests.cublaslt.common import (
    ALLOC_FAILED,
    EXECUTION_FAILED,
    LAYER,
    NOT_SUPPORTED,
    VOCABULARY,
    WORKSPACE,
    config_of,
    driver,
    driver_fails,
    lt_fails,
    small,
)
from tests.cublaslt.fake.machine import machine
from tests.cublaslt.fake.recordings import NAMES, recording


def test_the_target_is_the_device_and_the_library_that_is_loaded(library, fake_h100):
    assert library.target.model_dump(exclude={"id"}) == {
        "backend": "cublaslt",
        "version": "130100",
        "revision": "",
        "build_digest": file_digest(fake_h100.folder / "libcublasLt.so.13"),
        "arch": "sm_90",
        "device_name": "Recorded H100",
        "compute_units": 132,
    }


def test_a_second_gpu_has_the_same_target_and_opening_it_leaves_the_first_selected(library):
    assert find_devices("all") == [Device("cuda", 0), Device("cuda", 1)]
    with closing(open_library(Device("cuda", 1))) as second:
        assert second.target == library.target
        assert machine.thread.device == 0
        second.close()  # twice is harmless


def test_a_gpu_that_is_not_there_is_unavailable(library):
    with pytest.raises(DeviceUnavailable, match="no device cuda:2: this process sees 2"):
        open_library(Device("cuda", 2))


@pytest.mark.parametrize(
    ("function", "status", "message"),
    [
        ("cuInit", "NO_DEVICE", "check CUDA_VISIBLE_DEVICES"),
        ("cuInit", "SYSTEM_DRIVER_MISMATCH", "does not start: .*SYSTEM_DRIVER_MISMATCH"),
        ("cuCtxSetCurrent", "DEVICE_UNAVAILABLE", "cuda:0 could not be opened: .*DEVICE_UNAVAILABLE"),
    ],
)
def test_a_driver_that_fails_is_explained(library, function, status, message):
    with driver_fails(function, status), pytest.raises(DeviceUnavailable, match=message):
        open_library(Device("cuda"))


def test_a_missing_driver_is_explained(library):
    missing = mock.patch.object(driver(), "cuInit", side_effect=RuntimeError("libcuda.so.1"))
    with missing, pytest.raises(DeviceUnavailable, match="no NVIDIA driver was found"):
        open_library(Device("cuda"))


@pytest.mark.parametrize(
    ("driver_version", "bindings_version", "library_version", "advice"),
    [
        (12040, 13000, "120405", r"for CUDA 12\.4, too old .* `pip install 'cuda-bindings<13'`"),
        (12080, 13000, "130100", r"for CUDA 12\.8, too old for /.*Lt\.so\.13; install .* for CUDA 12, or"),
        (12040, 12090, "120901", None),
        (12080, 13000, "120901", None),
    ],
)
def test_only_a_driver_that_is_too_old_is_refused(
    library, driver_version, bindings_version, library_version, advice
):
    with (
        mock.patch.object(driver(), "cuDriverGetVersion", return_value=(0, driver_version)),
        mock.patch.object(driver(), "CUDA_VERSION", bindings_version),
        mock.patch("gemmtune.tuner.backends.cublaslt.library._load", return_value=(library_version, "")),
    ):
        if advice:
            with pytest.raises(DeviceUnavailable, match=advice):
                open_library(Device("cuda"))
        else:
            with closing(open_library(Device("cuda"))) as opened:
                assert opened.target.version == library_version


def test_a_closed_handle_is_used_again_on_its_own_device_and_never_destroyed(library):
    for index in (0, 0, 1, 1, 0):
        open_library(Device("cuda", index)).close()
    assert machine.open_objects()["handle"] == 3  # one for each device, and this test's own


def test_a_handle_that_cannot_be_made_is_explained(library):
    with lt_fails("create", ALLOC_FAILED), pytest.raises(DeviceUnavailable, match="ALLOC_FAILED"):
        open_library(Device("cuda", 1))
    assert machine.thread.device == 0


@pytest.mark.parametrize(
    ("breakage", "advice"),
    [
        ("sys.modules['nvmath.bindings'] = None", "install gemmtune with its `cuda` extra"),
        ("lt.get_version = Mock(side_effect=RuntimeError)", "install PyTorch, the nvidia-cublas package"),
    ],
)
def test_a_missing_package_is_named(fake_h100, breakage, advice):
    program = f"""if True:
        import sys
        from unittest.mock import Mock
        from nvmath.bindings import cublasLt as lt
        from gemmtune import Client
        {breakage}
        Client(device="cuda:0")
    """
    with fake_h100.for_children():
        done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert advice in done.stderr.splitlines()[-1]


@pytest.mark.parametrize("name", [name for names in NAMES.values() for name in names])
def test_the_default_is_the_heuristics_first_pick(library, name):
    first = recording(name).heuristic[0]
    with closing(library.plan(parse_name(name))) as plan:
        default = plan.default(WORKSPACE).solution
    assert config_of(default) == first
    assert default.workspace_bytes == recording(name).rows[first].workspace_bytes


def test_the_default_fits_the_workspace(library):
    with closing(library.plan(VOCABULARY)) as plan:
        roomy, tight = plan.default(1572).solution, plan.default(1571).solution
    assert (roomy.name, roomy.lossy_reduction) == ("algo24_tile20_split_k2_reduction1", True)
    assert (tight.name, tight.lossy_reduction) == ("algo24_tile15", False)


def test_the_default_fits_the_alignment(library):
    with closing(library.plan(LAYER.replace(alignment=2))) as plan:
        default = plan.default(WORKSPACE).solution
        assert default.config.id != 66
        assert plan.rebuild(default, WORKSPACE).solution == default


def test_a_heuristic_without_memory_is_not_taken_for_an_unsupported_problem(library):
    with closing(library.plan(small())) as plan:
        with lt_fails("matmul_algo_get_heuristic", ALLOC_FAILED), pytest.raises(OutOfMemory):
            plan.default(WORKSPACE)
        with lt_fails("matmul_algo_get_heuristic", NOT_SUPPORTED), pytest.raises(Untunable):
            plan.default(WORKSPACE)


def test_a_plan_that_fails_half_way_frees_what_it_made(library):
    with lt_fails("matrix_layout_set_attribute", NOT_SUPPORTED), pytest.raises(Untunable) as caught:
        library.plan(small(batch=2))
    assert caught.value.reason == "no_solution"


@pytest.mark.parametrize(("status", "kind"), [(ALLOC_FAILED, OutOfMemory), (EXECUTION_FAILED, LibraryError)])
def test_a_failed_launch_says_whether_memory_ran_out(library, status, kind):
    with closing(library.plan(small())) as plan, lt_fails("matmul", status), pytest.raises(kind) as caught:
        plan.default(0).launch(256, 256, 256, 256, 0, 0, 0)
    assert caught.type is kind


def test_fnuz_is_told_what_to_write(library):
    with pytest.raises(Untunable, match="an NVIDIA GPU has no FNUZ fp8; use f8e4m3 in place of f8e4m3fnuz"):
        library.plan(small(dtype="f8e4m3fnuz"))
