"""A test that takes `engine` runs in the process that hosts its module's `ENGINE`."""

import inspect

import pytest

from tests.engines.host import hosted


@pytest.fixture(scope="module")
def engine(request, tmp_path_factory):
    name = request.module.ENGINE
    with hosted(name, tmp_path_factory.mktemp(name)) as call:
        yield call


def pytest_pyfunc_call(pyfuncitem):
    names = inspect.signature(pyfuncitem.function).parameters
    if "engine" not in names:
        return None
    arguments = {name: pyfuncitem.funcargs[name] for name in names}
    arguments.pop("engine")(pyfuncitem.function, **arguments)
    return True
