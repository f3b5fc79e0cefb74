"""QEMU's own NVMe driver maps guest RAM for DMA, which a policy of ours can make fail."""
import json
import re

import pytest
from harness import memory, plan
from initramfs import QEMU
from make_sysroot import make_sysroot

pytestmark = pytest.mark.main_job

DEVICE = {"driver": "nvme", "device": "0000:81:00.0", "namespace": 1}
DISKS = {
    "blockdev": ["-blockdev", "driver=nvme,node-name=d,device=0000:81:00.0,namespace=1"],
    "json": ["-blockdev", json.dumps({"node-name": "d", **DEVICE})],
    "nested": ["-blockdev", json.dumps({"driver": "raw", "node-name": "d", "file": DEVICE})],
    "dotted": ["-drive", "if=none,file.driver=nvme,file.device=0000:81:00.0,file.namespace=1"],
    "url": ["-drive", "file=nvme://0000:81:00.0/1,if=none"],
}
EMULATED = ["-drive", "file=nvme.img,if=none,id=d", "-device", "nvme,serial=1,drive=d"]


@pytest.mark.parametrize("disk", DISKS)
@pytest.mark.parametrize("options", [["--background-fill"], ["--host-nodes", "1"]], ids=" ".join)
def test_no_policy_is_added_to_a_line_with_a_userspace_nvme_disk(tmp_path, options, disk):
    def policy(more):
        planned = plan("--sysroot", tmp_path, *options, QEMU, *memory("memfd"), *more)
        return re.findall("policy|host-nodes", " ".join(planned["argv"]))

    make_sysroot(tmp_path, nodes=2, cores=4, threads=1, pages=512)
    assert policy(EMULATED) != []
    assert policy(DISKS[disk]) == []
