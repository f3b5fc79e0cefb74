import os

import pytest

os.environ["QEMU_PREALLOC_STRICT"] = "1"  # a programming error fails, and does not fall back
pytest.register_assert_rewrite("harness", "labs", "served", "virt")


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    """With PREALLOC_NO_SKIP set, as in CI, a skipped test fails."""
    report = (yield).get_result()
    if report.skipped and os.environ.get("PREALLOC_NO_SKIP"):
        report.outcome = "failed"
        report.longrepr = f"skipped, which PREALLOC_NO_SKIP forbids: {report.longrepr[2]}"
