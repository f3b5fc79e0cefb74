"""A real kernel as a guest under KVM. Node n has CPUs 2n and 2n+1."""
from kvm_lab import LINUX, linux_files
from labs import cell

# Writes more than half its RAM, and then works until it has lost a second to steal.
LINUX_GUEST = """
mount -t tmpfs -o size=100% scratch /tmp; cd /tmp
dd if=/dev/urandom of=first bs=1M count=1 2>/dev/null
cat $(yes first | head -n 100) >many
cat $(yes first | head -n 100) | cmp - many && echo "kept $(stat -c %s many) bytes"
dmesg | grep -o 'Hypervisor detected.*'
read -r _ _ _ _ _ _ _ _ before _ </proc/stat; echo "working"
while read -r _ _ _ _ _ _ _ _ steal _ </proc/stat; [ $((steal - before)) -lt 100 ]; do :; done
echo "lost a second"; sleep 1000
"""
# No IOMMU: such a lab runs on one thread, where TCG gives a nested guest some interrupts twice.
LAB = {"shape": "quad", "kvm": True, "files": linux_files(LINUX_GUEST)}
POOLS = {1: 112}


def test_linux_runs_on_filled_memory_and_sees_steal(lab):
    lab.launch(f"{LINUX} -m 192" + cell("a", 192, "bind 1"), "--pin 3")
    printed = lab.wait_for("working")
    assert f"kept {100 << 20} bytes" in printed and "Hypervisor detected: KVM" in printed
    assert lab.is_filled_in_place() and lab.warnings() == ""
    assert lab.pages() == [{1: 96}] and lab.zeroed_locally() == {1: 96}
    assert lab.settled_masks() == [{3}]
    lab.start_rival(3)
    lab.wait_for("lost a second")
