"""A launch's warnings, and that the tests can tell them from its summary."""
import json

import pytest
from harness import MIB, memory
from surroundings import rlimit, unprivileged

pytestmark = pytest.mark.main_job


def test_the_tests_see_just_the_warnings_that_the_report_lists(start, tmp_path):
    def warnings(*args):
        guest = start(["-S", *memory("ram"), *args], ["--hugepages", "2M", "--report", report])
        assert guest.warnings() == json.loads(report.read_text())["warnings"]
        assert len(guest.stderr().splitlines()) == len(guest.warnings()) + 1
        return guest.warnings()

    report = tmp_path / "report"
    assert warnings() == []
    assert len(warnings("-device", "virtio-balloon,free-page-reporting=on")) == 1


def test_quiet_drops_the_summary_and_keeps_the_warnings(confine, public):
    def said(*options):
        place = rlimit("MEMLOCK", MIB // 16, unprivileged(public))
        guest = confine(place, ["-S", "-m", "64", "-overcommit", "mem-lock=on"], options)
        guest.has_started()
        return guest.warnings(), guest.stderr().count("qemu-prealloc: ")

    warnings, _ = said()
    assert "RLIMIT_MEMLOCK" in warnings[0]
    assert said("--quiet") == (warnings, len(warnings))
