"""Four nodes; node n has CPUs 2n and 2n+1."""
import pytest
from harness import eventually, warnings_in
from labs import cell, in_cgroup, shared_cell

LAB = {"shape": "quad"}
POOLS = {0: 64, 1: 64, 2: 64, 3: 64}


@pytest.fixture(autouse=True)
def service(lab):
    lab.sh("printf '[guest.kept]\\nkeep-warm = true\\n' >service.toml")
    lab.serve("--config service.toml")
    yield
    lab.stop("service")


@pytest.mark.parametrize(
    "binding, pages", [("bind 2", {2: 32}), ("interleave 1-2", {1: 16, 2: 16})]
)
def test_warm_pages_are_on_the_nodes_asked_for(lab, binding, pages):
    args = "-m 64" + shared_cell("a", 64, binding)
    lab.sh(f"qemu-prealloc warm qemu-system-x86_64 {args}")
    assert all(cpu // 2 == node for cpu, node, _ in lab.zeroings()) and len(lab.zeroings()) == 32
    lab.start(args)
    assert (lab.pages(), lab.zeroings()) == ([pages], [])


def test_an_unbound_guest_goes_where_the_stock_is(lab):
    lab.sh("qemu-prealloc warm --size 64M --node 3")
    lab.start("-m 64" + shared_cell("a", 64))
    assert (lab.pages(), lab.zeroings()) == ([{3: 32}], [])


def test_only_the_part_of_the_stock_that_is_on_the_right_node_is_kept(lab):
    lab.sh("qemu-prealloc warm --size 64M --node 1")
    lab.start("-m 64" + shared_cell("a", 64, "bind 1-2"))
    assert lab.pages() == [{1: 16, 2: 16}] and [node for _, node, _ in lab.zeroings()] == [2] * 16


def test_a_confined_launcher_has_its_pages_zeroed_on_their_node(lab):
    lab.sh(
        in_cgroup("one-cpu", "cpuset.cpus=0")
        + lab.command("-m 128" + shared_cell("a", 128, "bind 3"))
    )
    assert lab.zeroed_by()[3][0] <= {6, 7}


@pytest.mark.parametrize("kind", ["memfd,hugetlb=on", "ram"])
def test_an_emulatorpin_does_not_confine_a_fill_in_place(lab, kind):
    as_libvirt = in_cgroup("scope", "cpuset.cpus=0-7") + (
        "cd /sys/fs/cgroup/scope; echo +cpuset >cgroup.subtree_control; cd vm; mkdir -p emulator\n"
        "echo threaded >emulator/cgroup.type; echo +cpuset >cgroup.subtree_control\n"
        "echo 0 >emulator/cpuset.cpus; echo $$ >emulator/cgroup.threads; cd /tmp\n"
    )
    args = "-S -chardev null,id=charmonitor -m 64" + cell("a", 64, "bind 3", kind=kind)
    with lab.transparent_hugepages():
        said = lab.sh(as_libvirt + lab.command(args, "--pin none"))
    events = lab.zeroings_of_ram(64)
    assert (
        len(events) == 32 and {event.cpu for event in events} <= {6, 7} and warnings_in(said) == []
    )
    assert all(cpus == {0} for _, cpus in lab.threads())


def test_no_stock_from_outside_the_clients_cpuset(lab):
    lab.sh("qemu-prealloc warm --size 64M --node 3")
    lab.sh(in_cgroup("one-node", "cpuset.mems=1") + lab.command("-m 64" + shared_cell("a", 64)))
    assert lab.pages() == [{1: 32}] and lab.pools("free")[3] == 32


def test_a_client_under_a_limit_fills_and_pays_for_its_own_pages(lab):
    lab.sh("qemu-prealloc warm --size 128M --node 3")
    lab.sh(
        in_cgroup("limited", "hugetlb.2MB.max=64M")
        + lab.command("-m 64" + shared_cell("a", 64, "bind 3"))
    )
    assert lab.pages() == [{3: 32}]
    assert int(lab.sh("cat /sys/fs/cgroup/limited/hugetlb.2MB.current")) == 64 << 20


def test_restaging_keeps_off_dedicated_cpus(lab):
    lab.start("-m 8" + shared_cell("a", 8, "bind 1"), "--pin 2", name="busy")
    lab.start("-m 96" + shared_cell("a", 96, "bind 1"), name="kept")
    lab.forget_zeroings()
    lab.stop("kept")
    eventually(lab.zeroed_by, {1: ({3}, 48)})
