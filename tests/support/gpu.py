import pytest

from gemmtune.errors import DeviceUnavailable
from gemmtune.tuner.devices import find_devices
from tests.support import lacking


@pytest.fixture(scope="session")
def gpu():
    try:
        (device,) = find_devices("auto")
    except DeviceUnavailable as error:
        return lacking("gpu", str(error))
    return lacking("gpu", "this machine has no GPU") if device.kind == "cpu" else device
