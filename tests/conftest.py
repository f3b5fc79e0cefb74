import os
import signal

import pytest

os.environ["QEMU_PREALLOC_STRICT"] = "1"  # a programming error fails, and does not fall back
os.environ["QEMU_PREALLOC_NO_JOURNAL"] = "1"  # the host's journal is not for tests
if not os.environ.get("SANDBOX"):  # nor is its libvirt
    os.environ["LIBVIRT_DEFAULT_URI"] = "qemu+unix:///system?socket=/nonexistent"
# Under nohup or in the background some are ignored, which guests would inherit.
for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, signal.SIG_DFL)
pytest.register_assert_rewrite("arm_lab", "harness", "labs", "served", "virt")


MISSING_DATA = pytest.StashKey[bool]()


def pytest_configure(config):
    config.addinivalue_line("markers", "main_job: run by tools/test without arguments")
    config.addinivalue_line(
        "markers", "optional_data(folder, variable): needs files that the project cannot ship"
    )


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    for mark in item.iter_markers("optional_data"):
        folder, variable = mark.args
        if not folder.is_dir():
            item.stash[MISSING_DATA] = True
            pytest.skip(f"there is no {folder}; ${variable} can name another folder")


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    """With PREALLOC_NO_SKIP set, as in CI, a skipped test fails, unless it lacks optional data."""
    report = (yield).get_result()
    if report.skipped and os.environ.get("PREALLOC_NO_SKIP") and MISSING_DATA not in item.stash:
        report.outcome = "failed"
        report.longrepr = f"skipped, which PREALLOC_NO_SKIP forbids: {report.longrepr[2]}"
