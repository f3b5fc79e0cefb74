"""These tests run in ../installed/sandbox, against what tools/build-rpm has left in $RPMS."""
import contextlib
import os
import shutil

import pytest
from packages import built_rpm, red_hat_qemu, rpm, run


@pytest.fixture(scope="session", autouse=True)
def red_hat_host():
    if not os.environ.get("SANDBOX") or not os.environ.get("RPMS"):
        pytest.skip("changes /usr and /etc; run tools/test rpm")
    run("useradd", "--system", "--user-group", "qemu")
    with red_hat_qemu():
        yield


@pytest.fixture
def installed():
    rpm("--install", built_rpm())
    yield
    with contextlib.suppress(AssertionError):  # the test has removed it
        rpm("--erase", "qemu-prealloc")
    for folder in ("/etc/qemu-prealloc", "/usr/libexec/qemu-prealloc"):
        shutil.rmtree(folder, ignore_errors=True)
