"""What all functional tests share.

SPDX-License-Identifier: GPL-2.0-or-later
"""

import functools

import pytest

from tests.harness import Cluster, Host, Machine, probe


def pytest_addoption(parser):
    parser.addoption(
        "--plain",
        action="store_true",
        help="run on the plain engine, to tell a fault of DVM's from one of a test's",
    )


@pytest.fixture(scope="session")
def cluster(request):
    """Makes a Cluster that heeds --plain."""
    return functools.partial(Cluster, plain=request.config.getoption("--plain"))


@pytest.fixture(scope="session")
def needs_dvm(request):
    if request.config.getoption("--plain"):
        pytest.skip("means nothing on the plain engine")


@pytest.fixture
def host():
    with Host() as this_machine:
        yield this_machine


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(call):
    """Turns what this machine lacks into a skip; shows shared guests on failure."""
    if call.excinfo and call.excinfo.errisinstance(probe.Unavailable):
        with pytest.raises(pytest.skip.Exception) as skip:
            pytest.skip(str(call.excinfo.value))
        call.excinfo = skip
    report = yield
    if report.failed:
        report.sections += [("machine", m.report()) for m in Machine.running]
    return report
