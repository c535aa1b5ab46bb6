"""What tells AMD targets apart besides the library's files: the product, and the TENSILE_* variables."""

import os
from unittest import mock

import pytest

from gemmtune.cache import Database
from gemmtune.model import Target
from gemmtune.tuner.confirmation import staleness
from gemmtune.tuner.devices import Device, open_library
from gemmtune.tuner.probe import probe
from gemmtune.tuner.providers import PROVIDERS
from gemmtune.worker import diagnosis
from tests.factories import make_result

pytestmark = pytest.mark.usefixtures("rig")  # for its check that hip-python is installed

_PACKAGE = "gemmtune.tuner.backends.hipblaslt"
_GENERIC = "AMD Radeon Graphics"
_PRINT_TARGET = """
from gemmtune.tuner.devices import Device, open_library
print(open_library(Device("hip")).target.model_dump_json())
"""


def _plug_in(sysfs, address, device, *, revision=0, vendor=0x1002):
    (sysfs / address).mkdir()
    for name, value in (("vendor", vendor), ("device", device), ("revision", revision)):
        (sysfs / address / name).write_text(f"{value:#04x}\n")


def _targets(sysfs, count=1):
    with mock.patch(f"{_PACKAGE}.device_names._PCI_DEVICES", sysfs):
        return [open_library(Device("hip", index)).target for index in range(count)]


@pytest.fixture(scope="module")
def plain(rig, tmp_path_factory):
    """Named MI300X by HIP, although sysfs says otherwise."""
    sysfs = tmp_path_factory.mktemp("sysfs")
    _plug_in(sysfs, "0000:01:00.0", 0x74A5)
    return rig.call(_targets, sysfs, name="AMD Instinct MI300X")[0]


def test_a_specific_name_and_no_variable_give_the_released_target(rig, plain, released, monkeypatch):
    rig.use(monkeypatch, name=plain.device_name)
    assert released.python(_PRINT_TARGET) == plain.model_dump()


@pytest.mark.parametrize("name", ["", _GENERIC])
def test_without_a_name_the_pci_id_tells_products_apart(rig, plain, tmp_path, name):
    products = {
        (0x74A1, 0): "AMD Instinct MI300X",
        (0x74A5, 0): "AMD Instinct MI325X",
        (0x74B5, 0): "AMD Instinct MI300X VF",
        (0x75A0, 0): "AMD Instinct MI350X",
        (0x75A3, 0): "AMD Instinct MI355X",
        (0x744C, 0xC8): "Unnamed AMD GPU 744c rev c8",
        (0x744C, 0xCC): "Unnamed AMD GPU 744c rev cc",
    }
    for bus, (device, revision) in enumerate(products, start=1):
        _plug_in(tmp_path, f"0000:{bus:02x}:00.0", device, revision=revision)
    targets = rig.call(_targets, tmp_path, len(products), name=name, devices=len(products))
    assert [target.device_name for target in targets] == list(products.values())
    assert targets[0] == plain


@pytest.fixture
def derive_name(tmp_path):
    from gemmtune.tuner.backends.hipblaslt import device_names

    with mock.patch.object(device_names, "_PCI_DEVICES", tmp_path):
        yield lambda bus_id: device_names.derive_name(bus_id, (192 << 30) - (16 << 20), 2_100_000)


def test_a_partition_has_the_name_of_its_gpu(derive_name, tmp_path):
    _plug_in(tmp_path, "0000:c5:00.0", 0x74A1)
    assert derive_name("0000:C5:00.3") == "AMD Instinct MI300X"


def test_where_sysfs_does_not_show_the_gpu_its_memory_and_clock_name_it(derive_name, tmp_path):
    _plug_in(tmp_path, "0000:01:00.0", 0x74A1, vendor=0x8086)
    _plug_in(tmp_path, "0000:02:00.0", 0x74A1)
    (tmp_path / "0000:02:00.0/device").write_text("")
    names = {derive_name(f"0000:0{bus}:00.0") for bus in (1, 2, 3)}
    assert names == {"Unnamed AMD GPU with 192 GiB at 2100 MHz"}


def test_doctor_says_that_a_gpu_has_no_name_and_which_variables_count(rig, monkeypatch):
    rig.use(monkeypatch, name=_GENERIC, devices=2, TENSILE_USE_MESHBASED=1, TENSILE_ENABLE_MARKER=0)
    findings = [each for each in probe("hip", timeout_s=300) if each.check not in PROVIDERS]
    assert [(each.check, each.status) for each in findings] == [
        ("hip:0", "ok"),
        ("hip:1", "ok"),
        ("hip name", "missing"),
        ("hip variables", "ok"),
    ]
    assert findings[0].target.device_name in findings[2].detail
    assert findings[3].detail == "the target includes TENSILE_USE_MESHBASED=1"


def test_doctor_finds_the_results_that_were_stored_under_a_generic_name(plain, monkeypatch):
    found = diagnosis.Finding(check="hip:0", status="ok", detail="", target=plain)
    monkeypatch.setattr(diagnosis, "probe", lambda kind, _: [found] if kind == "hip" else [])
    with Database() as db:
        db.results.add(make_result(target=Target(**{**dict(plain), "id": "", "device_name": _GENERIC})))
    last = diagnosis.diagnose(Database, "database", timeout_s=1).findings[-1]
    assert f"device_name {_GENERIC!r}, not 'AMD Instinct MI300X'" in last.detail
    assert "retune" in last.advice


def test_a_variable_makes_another_target_and_a_stale_result_names_it(rig, plain, tmp_path):
    [other] = rig.call(_targets, tmp_path, name=plain.device_name, TENSILE_SOLUTION_SELECTION_METHOD=2)
    digest = plain.build_digest
    assert staleness(make_result(target=other), plain) == (
        f"it was tuned with build_digest '{digest} TENSILE_SOLUTION_SELECTION_METHOD=2', not '{digest}'"
    )


def _digest_with(**variables):
    from gemmtune.tuner.backends.hipblaslt.variables import with_variables

    with mock.patch.dict(os.environ, variables, clear=True):
        return with_variables("0123")


def test_variables_that_only_log_or_build_do_not_count():
    names = ("DB", "ENABLE_MARKER", "SOLUTION_SELECTION_TRACE", "ROCM_ASSEMBLER_PATH")
    assert _digest_with(**{f"TENSILE_{name}": "1" for name in names}) == "0123"


def test_any_settings_fit_in_a_target_and_differ_only_if_they_do(plain):
    many = {f"TENSILE_STREAMK_SETTING_{number}": "1" for number in range(20)}
    assert _digest_with(**many) == _digest_with(**dict(reversed(many.items())))
    digests = [
        _digest_with(**many),
        _digest_with(**many, TENSILE_USE_MESHBASED="1"),
        _digest_with(TENSILE_METRIC=""),
        _digest_with(TENSILE_METRIC="\udcff\n"),
        _digest_with(TENSILE_DB2="1"),  # skips launches
        _digest_with(),
    ]
    assert len({Target(**{**dict(plain), "id": "", "build_digest": each}).id for each in digests}) == 6
