"""A mount namespace has the file by which doctor knows a Proxmox host, or hides it."""
import json
import os
import subprocess
from pathlib import Path

from harness import LAUNCHER, eventually, memory, pages_in_use


def findings(service, proxmox=True):
    script = "mount -t tmpfs none /usr/share/perl5 && cd /usr/share/perl5"
    script += " && mkdir PVE && touch PVE/QemuServer.pm" if proxmox else ""
    doctor = [LAUNCHER, "doctor", "--json", *service.options]
    result = subprocess.run(
        ["unshare", "--mount", "sh", "-c", script + ' && exec "$@"', "sh", *doctor],
        stdout=subprocess.PIPE,
        check=False,
    )
    return [each for each in json.loads(result.stdout)["findings"] if each["check"] == "proxmox"]


def test_stock_draws_a_warning_on_proxmox_alone_and_the_remedy_works(serve):
    service, before = serve(), pages_in_use()
    assert [each["level"] for each in findings(service)] == ["ok"]
    service.warm(*memory())
    assert findings(service, proxmox=False) == []
    [finding] = findings(service)
    assert finding["level"] == "warning" and "counts stock as used" in finding["message"]
    path = f"{Path(LAUNCHER).parent}:{os.environ['PATH']}"
    subprocess.run(finding["remedy"], shell=True, check=True, env={"PATH": path})
    eventually(pages_in_use, before)
    assert [each["level"] for each in findings(service)] == ["ok"]


def test_keep_warm_draws_the_warning_before_there_is_stock_but_not_without_a_service(serve):
    service = serve('[guest."db-*"]\nkeep-warm = true\n')
    [finding] = findings(service)
    assert finding["level"] == "warning" and "turn keep-warm off" in finding["message"]
    service.stop()
    assert [each["level"] for each in findings(service)] == ["ok"]
