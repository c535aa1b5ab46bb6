"""The fake against the real bindings, which import without a GPU."""

import inspect
from importlib import import_module

import pytest

from tests.cublaslt.fake.recordings import Config

pytestmark = pytest.mark.usefixtures("fake_h100")


@pytest.mark.parametrize(
    ("fake_name", "real_name"), [("driver", "cuda.bindings.driver"), ("cublaslt", "nvmath.bindings.cublasLt")]
)
def test_each_faked_function_is_in_the_real_binding_with_as_many_parameters(fake_name, real_name):
    fake, real = import_module(f"tests.cublaslt.fake.{fake_name}"), import_module(real_name)
    ours = {
        name: len(inspect.signature(function).parameters)
        for name, function in inspect.getmembers(fake, inspect.isfunction)
        if function.__module__ == fake.__name__ and not name.startswith("_")
    }
    assert len(ours) > 15
    assert ours == {name: len(inspect.signature(getattr(real, name)).parameters) for name in ours}


def test_a_function_that_is_not_faked_never_reaches_the_real_driver():
    with pytest.raises(AttributeError, match="not faked"):
        import_module("tests.cublaslt.fake.driver").cuDeviceTotalMem(0)


def test_the_recordings_columns_are_in_the_order_of_the_real_attributes():
    attributes = sorted(import_module("nvmath.bindings.cublasLt").MatmulAlgoConfigAttribute)
    assert attributes == list(range(9))
    for column, attribute in zip(Config._fields, attributes, strict=True):
        assert column.split("_")[0].removesuffix("e") in attribute.name.lower()
