"""A test that takes `library` runs inside a process on the fake, and gets the real Library there.

It fails if it leaves a handle, a descriptor, a stream, a graph or device memory behind.
"""

import inspect
from contextlib import closing

import pytest

from gemmtune.tuner.devices import Device, open_library
from tests.cublaslt.fake.machine import machine


@pytest.fixture(scope="session")
def library(fake_h100):
    with fake_h100.process() as call:
        yield call


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(pyfuncitem.obj).parameters}
    if "library" not in arguments:
        return None
    arguments.pop("library")(_run_with_library, pyfuncitem.obj, arguments)
    return True


def _destroy_idle_handles():
    from gemmtune.tuner.backends.cublaslt.library import idle_handles

    for handles in idle_handles.values():
        while handles:
            machine.destroy("handle", handles.pop())


def _run_with_library(test, arguments):
    _destroy_idle_handles()
    before = machine.open_objects()
    machine.launches.clear()
    machine.thread.device = 0
    try:
        with closing(open_library(Device("cuda"))) as library:
            test(library=library, **arguments)
    except pytest.fail.Exception as failure:  # it cannot be pickled
        raise AssertionError(str(failure)) from failure
    finally:
        _destroy_idle_handles()
    leaked = machine.open_objects() - before
    assert not leaked, f"left open: {dict(leaked)}"
