"""Which copy of the library is used, what identifies it, and its runtime."""

import ctypes
import sys
from functools import partial
from pathlib import Path

import pytest

from gemmtune.errors import DeviceUnavailable, LibraryError, OutOfMemory
from gemmtune.tuner.devices import Device, find_devices, open_library
from tests.hipblaslt.common import small
from tests.support.rig import GFX1201, read_launches


def _target():
    return open_library(Device("hip")).target


@pytest.fixture(scope="module")
def target(rig):
    return rig.call(_target)


def _mapped_runtimes():
    return {
        line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines() if "libamdhip64" in line
    }


def _use_beside_pytorch(packages):
    sys.path.insert(0, str(packages))
    library = open_library(Device("hip"))
    library.plan(small()).default(0)
    return library.target, _mapped_runtimes(), "torch" in sys.modules


def test_pytorchs_copy_and_its_runtime_are_preferred_and_the_path_does_not_count(
    rig, newer_rig, target, tmp_path
):
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch/__init__.py").touch()
    (tmp_path / "torch/lib").symlink_to(rig.path / "lib")
    found, runtimes, imported_pytorch = newer_rig.call(_use_beside_pytorch, tmp_path)
    assert found == target
    assert [Path(runtime).parent for runtime in runtimes] == [rig.path.resolve() / "lib"]
    assert not imported_pytorch


def test_a_named_file_and_its_runtime_come_before_rocm_path(rig, newer_rig, target):
    assert newer_rig.call(_target, GEMMTUNE_HIPBLASLT_FILE=rig.path / "lib/libhipblaslt.so") == target
    with pytest.raises(DeviceUnavailable, match="GEMMTUNE_HIPBLASLT_FILE must name the application's"):
        newer_rig.call(_target, GEMMTUNE_HIPBLASLT_FILE=rig.path / "lib/libamdhip64.so")


def _target_after_loading(path, *, hip_python_first):
    from rocm.bindings import hip

    if hip_python_first:
        hip.hipGetDeviceCount()
    ctypes.CDLL(path)
    return _target()


def test_the_copy_already_in_the_process_is_preferred(rig, newer_rig, target):
    load = partial(_target_after_loading, rig.path / "lib/libhipblaslt.so", hip_python_first=False)
    assert newer_rig.call(load) == target


def test_an_application_may_have_used_hip_python_first_but_not_on_another_runtime(rig, newer_rig, target):
    load = partial(_target_after_loading, rig.path / "lib/libhipblaslt.so", hip_python_first=True)
    assert rig.call(load) == target
    with pytest.raises(DeviceUnavailable, match="hip-python has already loaded"):
        newer_rig.call(load)


def test_a_broken_library_is_one_sentence(rig, tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/libhipblaslt.so").write_text("not a library")
    with pytest.raises(DeviceUnavailable, match=r"cannot load hipBLASLt .* set ROCM_PATH"):
        rig.call(_target, ROCM_PATH=tmp_path)


def test_two_builds_differ_in_more_than_the_revision_that_debian_leaves_empty(newer_rig, target):
    newer = newer_rig.call(_target)
    assert newer.build_digest != target.build_digest
    assert newer.version != target.version


def test_the_device_is_part_of_the_target(rig, target):
    other = rig.call(_target, cus=110, name="Another", arch="gfx90a:sramecc+:xnack+")
    assert [line.split()[0] for line in target.differences(other)] == ["arch", "device_name", "compute_units"]


def test_another_index_table_is_another_build(rig, target, tmp_path):
    for file in (rig.path / "lib/hipblaslt/library").glob("*lazy*"):
        (tmp_path / file.name).write_bytes(file.read_bytes() + b"\0" * ("Mapping" in file.name))
    other = rig.call(_target, HIPBLASLT_TENSILE_LIBPATH=tmp_path)
    assert [line.split()[0] for line in target.differences(other)] == ["build_digest"]


def test_a_full_gpu_is_refused_before_the_library_can_end_the_process(rig):
    with pytest.raises(DeviceUnavailable, match="only 4 MiB of its memory are free"):
        rig.call(_target, memory_mib=1024, busy_mib=1020)


def test_hidden_gpus_are_not_opened(rig):
    with pytest.raises(DeviceUnavailable, match="finds no AMD GPU"):
        rig.call(_target, HIP_VISIBLE_DEVICES="-1")


def _launch_on_each_device():
    devices, selected_before = find_devices("all"), []
    libraries = [open_library(device) for device in devices]
    for library in libraries:
        selected_before.append(library.runtime.make_current())
        memory = library.runtime.allocate(1 << 20)
        library.plan(small()).default(0).launch(*[memory] * 4, 0, 0, 0)
    return devices, selected_before, libraries[0].runtime.cache_bytes


def test_all_means_each_visible_gpu_once_and_opening_one_leaves_the_selection_alone(rig, tmp_path):
    settings = {"devices": 4, "HIP_VISIBLE_DEVICES": "3,1", "log": tmp_path / "log", **GFX1201}
    devices, selected_before, cache_bytes = rig.call(_launch_on_each_device, **settings)
    assert devices == [Device("hip", 0), Device("hip", 1)]
    assert selected_before == [0, 0]
    assert [launch.device for launch in read_launches(tmp_path / "log")] == [3, 1]
    assert cache_bytes == 64 << 20  # the Infinity Cache, which HIP does not report


def test_a_failed_allocation_leaves_no_error_for_the_application_to_find(library):
    from rocm.bindings import hip

    with pytest.raises(OutOfMemory):
        library.runtime.allocate(2 * library.runtime.memory_bytes()[1])
    assert hip.hipGetLastError() == (hip.hipError_t.hipSuccess,)


def test_a_capture_ends_when_its_work_fails(library):
    runtime = library.runtime
    stream = runtime.create_stream()

    def work():
        assert runtime.is_capturing(stream)
        runtime.synchronize(stream)

    with pytest.raises(LibraryError, match="hipErrorStreamCaptureUnsupported"):
        runtime.capture(stream, work)
    assert not runtime.is_capturing(stream)
