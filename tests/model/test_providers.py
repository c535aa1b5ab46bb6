import pytest

from gemmtune.errors import Refused
from gemmtune.model import ProviderBuild, Settings, Solution
from gemmtune.model.clients import ClientReport
from gemmtune.model.providers import DeviceProviders, check_provider_names
from gemmtune.model.schedule import is_cached
from tests.factories import LAYER, MI300X, TRITON_BUILD, make_best, make_result

NEWER = ProviderBuild(name="triton", version="3.7.0")
REPACK = ProviderBuild(name="repack", version="1")


@pytest.mark.parametrize(
    ("given", "names"),
    [(" Triton ,LT,triton", ("lt", "triton")), (["TRITON "], ("triton",)), ("All", None), ("", None)],
)
def test_names_have_one_spelling(given, names):
    assert Settings(providers=given).providers == names


def test_an_unknown_name_can_be_read_but_not_asked_for():
    with pytest.raises(Refused, match="no provider 'cutlass'; the providers are lt, repack, rocblas, triton"):
        check_provider_names(Settings(providers="cutlass"))


@pytest.mark.parametrize(
    ("searched", "wanted", "covered"),
    [("all", "triton", True), ("triton", "lt", True), ("triton", "all", False), ("repack", "triton", False)],
)
def test_a_search_covers_one_with_fewer_providers(searched, wanted, covered):
    assert Settings(providers=searched).covers(Settings(providers=wanted), MI300X) is covered


@pytest.mark.parametrize(
    ("raced", "wanted", "devices", "cached"),
    [
        pytest.param([], "all", [[]], True, id="nothing more is available"),
        pytest.param([], "all", [[TRITON_BUILD]], False, id="a new provider"),
        pytest.param([], "lt", [[TRITON_BUILD]], True, id="a new provider that is not wanted"),
        pytest.param([TRITON_BUILD], "all", [[TRITON_BUILD]], True, id="the same"),
        pytest.param([TRITON_BUILD], "all", [[NEWER]], False, id="another version"),
        pytest.param([TRITON_BUILD], "all", [[]], True, id="a device with less"),
        pytest.param([], "all", [[], [TRITON_BUILD]], True, id="as good as one of a mixed fleet"),
        pytest.param([REPACK], "all", [[REPACK], [NEWER]], True, id="unlike devices"),
        pytest.param([], "triton", [], False, id="named, with no device"),
        pytest.param([TRITON_BUILD], "triton", [[], [NEWER]], False, id="named, with one able device"),
    ],
)
def test_a_result_is_cached_until_any_device_would_race_something_new(raced, wanted, devices, cached):
    result = make_result(providers=raced, settings=Settings(providers=[build.name for build in raced]))
    devices = [DeviceProviders(builds=builds) for builds in devices]
    assert is_cached(result, Settings(providers=wanted), devices) is cached


def test_any_error_of_a_library_can_be_a_reason():
    reason = DeviceProviders.of([], {"triton": "bad\n\x00file\udcff " + "x" * 5000}).refusals["triton"]
    assert (reason[:10], len(reason)) == ("bad file x", 500)


def test_a_clients_fallbacks_add_up():
    report = ClientReport(id="a", target="t", fallbacks={"triton: renamed": 2})
    assert report.added_to(report).fallbacks == {"triton: renamed": 4}


@pytest.mark.parametrize(
    ("wanted", "builds", "cached"),
    [
        (("repack",), [TRITON_BUILD, REPACK], True),
        (None, [REPACK], True),
        (None, [TRITON_BUILD, REPACK], False),
    ],
)
def test_a_search_that_would_throw_the_best_away_is_not_called_for(wanted, builds, cached):
    best = make_best(Solution(provider=TRITON_BUILD.name, name="fast"))
    result = make_result(LAYER, best=best, providers=(TRITON_BUILD,))
    assert is_cached(result, Settings(providers=wanted), [DeviceProviders(builds=tuple(builds))]) is cached
