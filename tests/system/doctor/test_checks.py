"""That doctor makes all its checks, of the host and of the configuration."""
import json

import pytest
from harness import launcher


pytestmark = pytest.mark.main_job


def test_doctor_covers_every_check_and_gives_remedies(tmp_path):
    (tmp_path / "config").write_text('qemu = "/absent"')
    said = launcher("doctor", "--json", "--config", tmp_path / "config").stdout
    findings = json.loads(said)["findings"]
    assert {
        "configuration",
        "kernel",
        "qemu",
        "pools",
        "mounts",
        "permissions",
        "cgroup",
        "tracing",
    } <= {finding["check"] for finding in findings}
    assert "problem" in [finding["level"] for finding in findings if finding["check"] == "qemu"]
    ills = [each for each in findings if each["level"] != "ok"]
    assert all(each["remedy"] for each in ills if "PID" not in each["message"])


def test_doctor_holds_every_section_against_the_host(tmp_path):
    (tmp_path / "config").write_text('[guest."db-*"]\nhost-nodes = "99"\n')
    doctor = launcher("doctor", "--config", tmp_path / "config")
    assert doctor.returncode == 1 and "this host has no node 99" in doctor.stdout
