"""KubeVirt's pod, replayed around a real libvirt in a lab, with the manual's volume and hook.

Node 1 has CPUs 4 to 7. The pod has three of those and two of node 0, and QEMU is pinned to one.
"""
import os
import re
import shlex
from pathlib import Path

import pytest
from harness import eventually, warnings_in
from host_lab import copies, libvirt_files
from labs import TRACE, GuestLab
from manual import recipe
from surroundings import POD_PROFILES, filter_files

MIB = 128
ON_THE_NODE = {4, 5, 6}
PRIVATE = "/var/run/kubevirt-private"
QEMU_CONF = """stdio_handler = "logd"
user = "qemu"
group = "qemu"
dynamic_ownership = 1
remember_owner = 0
namespaces = [ ]
cgroup_controllers = [ ]
hugetlbfs_mount = "/dev/hugepages"
"""
IMAGE = f"""set -e
mkdir -p /var /mnt /run/prealloc /run/libvirt /usr/libexec; ln -s /run /var/run
mkdir -p {PRIVATE}/libvirt; cp /qemu.conf {PRIVATE}/libvirt; chown -R 107:107 /run/* /dev/hugepages
cp $(readlink -f /bin/qemu-system-x86_64) /usr/libexec/qemu-kvm
rm /usr/bin/qemu-system-x86_64 /usr/lib/*/libtbb* /lib/*/libtbb* /bin/qemu-system-x86_64 || true
setcap cap_net_bind_service=+ep /usr/libexec/qemu-kvm
cd /sys/fs/cgroup; echo +cpuset +memory >cgroup.subtree_control; mkdir pod
echo 2-6 >pod/cpuset.cpus; echo 1G >pod/memory.max
mkdir {TRACE}/instances/ran; cd {TRACE}/instances/ran/events/sched/sched_switch
echo 'prev_comm ~ "prealloc-*"' >filter; echo 1 >enable
"""
AS_QEMU = (
    f"env -i PATH=/usr/sbin:/usr/bin HOME=/ XDG_RUNTIME_DIR=/var/run XDG_CACHE_HOME={PRIVATE} "
    f"XDG_CONFIG_HOME={PRIVATE} /usr/bin/setpriv --reuid 107 --regid 107 --clear-groups "
    "--bounding-set -all,+net_bind_service --inh-caps -all,+net_bind_service "
    "--ambient-caps +net_bind_service"
)
VIRSH = "virsh -q -c qemu+unix:///session?socket=/var/run/libvirt/libvirt-sock"
DOMAIN = f"""<domain type="qemu"><name>default_vmi</name>
<memory unit="b">{MIB << 20}</memory>{{backing}}<vcpu placement="static">2</vcpu>
<cputune><vcpupin vcpu="0" cpuset="5"/><vcpupin vcpu="1" cpuset="6"/>
<emulatorpin cpuset="4"/></cputune>
<os><type arch="x86_64" machine="q35">hvm</type><loader type="rom">/halt</loader></os>
<devices><controller type="usb" model="none"/><memballoon model="none"/></devices></domain>"""
CELL = f'<cpu><numa><cell id="0" cpus="0-1" memory="{MIB << 10}" unit="KiB"/></numa></cpu>'
BACKINGS = {
    "hugepages": f'<memoryBacking><hugepages/><source type="memfd"/></memoryBacking>{CELL}',
    "private": "",
    "shared": f'<memoryBacking><access mode="shared"/><source type="memfd"/></memoryBacking>{CELL}',
}


@pytest.fixture(scope="module")
def lab():
    unpacking, hook, annotation = recipe("KubeVirt")
    bundle = Path(os.environ["BUNDLE"])
    files = {
        **libvirt_files(),
        **copies(*Path("/lib").glob("*/libpthread.so.0"), *Path("/lib").glob("*/libdl.so.2")),
        **filter_files(**POD_PROFILES),
        f"/tmp/{bundle.name}": bundle.read_bytes(),
        "/hook": hook.encode(),
        "/qemu.conf": QEMU_CONF.encode(),
        "/etc/passwd": b"root:x:0:0::/:/bin/sh\nqemu:x:107:107::/:/bin/sh\n",
        "/etc/group": b"root:x:0:\nqemu:x:107:\n",
    }
    booted = GuestLab("duo", ["virsh", "setpriv", "setcap"], files)
    booted.sh(IMAGE)
    booted.sh(f"set -e\n{unpacking}")
    booted.sh("mount --bind /mnt " + re.search(r'"sharedComputePath": "(.*?)"', annotation)[1])

    booted.set_pools({1: MIB // 2})
    yield booted
    booted.close()


@pytest.fixture(scope="module", params=POD_PROFILES)
def pod(lab, request):
    """Its first process is a shell, which reaps orphans as virt-launcher-monitor does."""
    daemons = "/.busybox/sh -c 'virtlogd & libvirtd & wait'"
    lab.sh(
        "echo $$ >/sys/fs/cgroup/pod/cgroup.procs\n"
        f"unshare -mpf --mount-proc /with-filter /{request.param} {AS_QEMU} {daemons} "
        ">pod.log 2>&1 &"
    )
    eventually(lambda: lab.run(f"{AS_QEMU} {VIRSH} list", 400)[0], 0, seconds=400)
    yield lab
    lab.sh("echo 1 >/sys/fs/cgroup/pod/cgroup.kill")
    eventually(lambda: lab.sh("cat /sys/fs/cgroup/pod/cgroup.procs"), "")


def start(lab, backing):
    """KubeVirt may give the hook its own result again."""
    xml = shlex.quote(DOMAIN.format(backing=backing))
    lab.sh(f'/hook --vmi {{}} --domain "$(/hook --vmi {{}} --domain {xml})" >domain.xml')
    lab.sh(f"{AS_QEMU} {VIRSH} define domain.xml", 900)
    lab.sh(f"echo >{TRACE}/instances/ran/trace; echo >{TRACE}/trace")
    lab.sh(f"{AS_QEMU} {VIRSH} start default_vmi", 900)
    [pid] = lab.sh("grep -lE 'qemu-system|qemu-kvm' /proc/[0-9]*/comm | cut -d/ -f3").split()
    lab.sh(f"echo {pid} >g.pid")
    return pid


@pytest.mark.parametrize("kind", BACKINGS)
def test_our_workers_fill_it_from_all_the_pods_cpus_on_the_node(pod, kind):
    log = f"{PRIVATE}/libvirt/qemu/log/default_vmi.log"
    try:
        with pod.transparent_hugepages(), pod.huge_allocations() as allocations:
            pid = start(pod, BACKINGS[kind])
        assert warnings_in(pod.sh(f"cat {log}")) == [] and pod.is_filled_in_place()
        status = pod.sh(f"cat /proc/{pid}/status")
        assert re.search(r"Uid:\t107\t.*CapEff:\t0+400\n.*Seccomp:\t2", status, re.S)
        assert ("qemu-kvm", {4}) in pod.threads()

        if kind == "hugepages":
            assert pod.pages() == [{1: MIB // 2}]
            allocations = [(event.cpu, event.node) for event in pod.zeroings_of_ram(MIB)]
        assert len(allocations) >= MIB // 2
        assert {node for _, node in allocations} == {1}
        assert {cpu for cpu, _ in allocations} <= ON_THE_NODE
        ran = re.findall(r"\[(\d+)\]", pod.sh(f"grep sched_switch {TRACE}/instances/ran/trace"))
        assert set(map(int, ran)) == ON_THE_NODE

        inside = f"nsenter -t {pid} -m -p {AS_QEMU} /var/run/prealloc/bin/qemu-prealloc status"
        assert re.search(r"default_vmi \(PID.*wrapped.*on node 1", pod.sh(inside), re.S)
    finally:
        pod.run(f"{AS_QEMU} {VIRSH} 'destroy default_vmi; undefine default_vmi'; rm {log}", 400)
