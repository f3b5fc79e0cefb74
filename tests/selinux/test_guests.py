"""Guests that libvirt starts under the module. Each test also fails on any denial that is ours."""
import json
import re

import pytest
from harness import eventually
from host_lab import AS_QEMU
from labs import shared_cell
from numa_domains import (
    STOP_BALANCING,
    define,
    domain_xml,
    found_mib,
    huge_share_of_shared_ram,
    vcpupins,
    wholly_on,
)
from packages import NOTES
from selinux_lab import ADMINISTRATOR, MODULE, POOLS, SelinuxLab, is_ours

SERVICE = "system_u:system_r:qemu_prealloc_t:s0"
NODE_1 = {4, 5, 6, 7}
PAGES = 16
POLICY = "etc/selinux/default/policy"
STRANGER = "system_u:system_r:svirt_t:s0:c7,c8,c9"  # libvirt gives a guest two categories
# Red Hat's policy has this rule: a new file takes its directory's level, and not its creator's.
RED_HATS_LEVELS = "(defaultrange file target low)"


@pytest.fixture(scope="module")
def booted(debian, tmp_path_factory):
    store = debian.extended(tmp_path_factory.mktemp("ours"), MODULE)
    rule = tmp_path_factory.mktemp("rule") / "levels.cil"
    rule.write_text(RED_HATS_LEVELS)
    [variant] = store.extended(rule.with_name("root"), rule).files(POLICY).values()
    lab = SelinuxLab(store, {"/red-hats-levels": variant})
    lab.sh(STOP_BALANCING)
    yield lab
    lab.close()


@pytest.fixture(autouse=True)
def nothing_is_denied(lab):
    yield
    lab.reset()
    assert [denial for denial in lab.denials() if is_ours(denial)] == []


def last_start(lab, name="g"):
    lab.sh("journalctl --sync")
    start = json.loads(lab.sh(f"qemu-prealloc history --json {name}"))["starts"][-1]
    return start["kind"], start["warnings"]


def check_guest(lab, kind, name="g"):
    """Returns its CPUs."""
    context = lab.label_of_process(lab.pid(name))
    categories = re.fullmatch(r"system_u:system_r:svirt_t:s0:(c\d+[,.]c\d+)", context)[1]
    is_handed_over = '"mem-path":"/proc/self/fd/' in lab.sh(f"cat /proc/{lab.pid(name)}/cmdline")
    assert is_handed_over != lab.is_filled_in_place(name)
    labels = set(lab.huge_files(lab.pid(name)).values())
    assert labels == {f"system_u:object_r:svirt_image_t:s0:{categories}"}
    eventually(lambda: [len(mask) for mask in lab.masks(name)], [1, 1], seconds=60)
    cpus = set().union(*lab.masks(name))
    assert len(cpus) == 2 and cpus <= NODE_1
    assert last_start(lab, name) == (kind, [])
    # A page shows in QEMU's own map only once it has been touched.
    lab.sh(f"virsh -q qemu-monitor-command {name} --hmp 'pmemsave 0 {PAGES << 21} \"/dev/null\"'")
    assert lab.pages(name) == [{1: PAGES}]
    return cpus


def check_zeroing(lab):
    eventually(lambda: len(lab.zeroings()), PAGES, seconds=60)
    [(node, (cpus, _))] = lab.zeroed_by().items()
    assert node == 1 and cpus <= NODE_1


def serve(lab):
    lab.sh("systemctl start qemu-prealloc")
    assert lab.label_of_process(lab.service_pid()) == SERVICE


def warm(lab):
    serve(lab)
    lab.sh("qemu-prealloc warm --size 32M --node 1")
    assert lab.pools("free")[1] == POOLS[1] - PAGES


def states_of_stock(lab):
    status = json.loads(lab.sh("qemu-prealloc status --json --sample 0.01"))
    return [entry["state"] for entry in status["stock"]]


def has_helper(lab, name):
    return lab.run(f"grep -qs prealloc-{name} /proc/[0-9]*/comm")[0] == 0


@pytest.mark.parametrize(
    "source, access", [("file", "private"), ("file", "shared"), ("memfd", "shared")]
)
def test_a_cold_start(lab, source, access):
    lab.start_domain(source=source, access=access)
    check_zeroing(lab)
    check_guest(lab, "cold")
    assert lab.is_filled_in_place() == ((source, access) != ("file", "shared"))


@pytest.mark.parametrize("is_served", [False, True], ids=["alone", "served"])
def test_a_background_start(lab, is_served):
    lab.configure("background-fill = true")
    if is_served:
        serve(lab)
    lab.start_domain()
    check_zeroing(lab)
    eventually(lambda: has_helper(lab, "compan"), False, seconds=60)
    check_guest(lab, "background")


def test_a_warm_start_from_stock_that_has_outlasted_a_reload_and_a_restart(lab):
    warm(lab)
    lab.sh("systemctl reload qemu-prealloc && systemctl restart qemu-prealloc")
    lab.start_domain()
    check_guest(lab, "warm")
    assert lab.zeroings() == []


def test_the_service_keeps_a_domain_warm_that_it_knows_only_from_libvirt(lab):
    lab.configure("keep-warm = true")
    lab.define()
    serve(lab)
    for _ in range(2):
        eventually(lambda: states_of_stock(lab), ["ready"], seconds=120)
        assert lab.try_to_start() == (0, "")
        check_guest(lab, "warm")
        assert lab.zeroings() == []
        lab.sh("virsh -q destroy g")
    assert '"g"' in lab.sh("cat /var/lib/qemu-prealloc/layouts.json")


def test_the_service_grows_the_pool_for_a_guest_and_shrinks_it_afterwards(lab):
    lab.set_pools({0: 64})
    lab.configure("grow-pool = true")
    serve(lab)
    lab.start_domain()
    assert (lab.pools(), lab.pages()) == ({0: 64, 1: PAGES}, [{1: PAGES}])
    lab.sh("virsh -q destroy g")
    eventually(lab.pools, {0: 64}, seconds=60)


def test_guests_see_each_others_claims_and_a_refusal_says_why(lab):
    lab.start_domain("a")
    first = check_guest(lab, "cold", "a")
    lab.start_domain("b")
    assert first | check_guest(lab, "cold", "b") == NODE_1
    lab.define("large", mib=128)
    status, said = lab.try_to_start("large")
    assert status != 0 and "needs 64 pages of 2 MiB on node 1, but 32 are free" in said


def test_a_guest_waits_for_a_pool_that_another_has_locked(lab):
    pool = lab.pool(1).rpartition("/")[0]
    lab.sh(f"exec 4<{pool}; flock 4; sleep 999 & echo $! >holder.pid")
    lab.start_domain()
    lab.stop("holder")
    assert "the holder of the lock on node 1" in str(last_start(lab))


@pytest.mark.parametrize("backing", ["private", "hugepages"])
def test_memory_follows_the_pins_that_the_hook_notes(lab, backing):
    define(lab, domain_xml(vcpupins(5, 1), backing))
    assert lab.try_to_start() == (0, "")
    assert (found_mib(lab), last_start(lab)) == (wholly_on(1, 0), ("cold", []))
    assert ":qemu_prealloc_pins_t:" in lab.sh(f"/usr/bin/stat -c %C {NOTES}/*")
    lab.sh("virsh -q destroy g")
    assert lab.sh(f"ls -A {NOTES}") == ""


def test_shared_ram_is_in_huge_pages(lab):
    define(lab, domain_xml(vcpupins(5, 1), "memfd"))
    with lab.transparent_hugepages():
        assert lab.try_to_start() == (0, "")
    assert (found_mib(lab), last_start(lab)) == (wholly_on(1, 0), ("cold", []))
    assert huge_share_of_shared_ram(lab) > 0.9


def test_a_guest_may_see_whether_the_kernel_balances_nodes(lab):
    reading = "true </proc/sys/kernel/numa_balancing"
    assert lab.run_as(None, f"(printf {STRANGER} >/proc/self/attr/current && {reading})")[0] == 0


def opens(lab, context, path):
    """Whether a process with that label can open the file. It is the file's owner, and is handed
    a descriptor to reopen, so the file's own label decides, and nothing on the way to it."""
    assert [denial for denial in lab.denials() if is_ours(denial)] == []
    status, _ = lab.run_as(
        None,
        f"exec 4<{path} || exit 9\n"
        f"/usr/bin/setpriv --reuid $(stat -Lc %u {path}) /.busybox/sh -c "
        f"'printf {context} >/proc/self/attr/current || exit 9; true 5</proc/self/fd/4'",
    )
    assert status != 9
    denials = [denial for denial in lab.denials() if "memfd:" in denial or "hugetlbfs" in denial]
    assert bool(denials) == (status != 0), denials
    return status == 0


@pytest.mark.parametrize("kind", ["cold", "warm"])
def test_another_guests_categories_do_not_open_a_guests_memory(lab, kind):
    if kind == "warm":
        warm(lab)
    lab.start_domain()
    check_guest(lab, kind)
    path = min(lab.huge_files(lab.pid()))
    assert opens(lab, lab.label_of_process(lab.pid()), path)
    assert not opens(lab, STRANGER, path)


def test_a_guest_may_trace_only_processes_with_its_own_categories(lab):
    def may_trace(context):
        status, _ = lab.run_as(
            None,
            f"{AS_QEMU.replace('kvm', 'libvirt-qemu')} /.busybox/sh -c "
            f"'printf {context} >/proc/self/attr/current || exit 9; true </proc/{pid}/mem'",
        )
        assert status != 9
        return status == 0

    lab.start_domain(access="private")
    pid = lab.pid()
    assert [denial for denial in lab.denials() if is_ours(denial)] == []
    assert (may_trace(lab.label_of_process(pid)), may_trace(STRANGER)) == (True, False)


def test_no_guest_opens_stock(lab):
    warm(lab)
    [(path, label)] = lab.huge_files(lab.service_pid()).items()
    assert label == "system_u:object_r:qemu_prealloc_stock_t:s0"
    assert opens(lab, ADMINISTRATOR, path)
    assert not opens(lab, STRANGER, path)


def test_a_file_takes_the_guests_categories_where_new_files_do_not(lab):
    lab.sh("dd if=/red-hats-levels of=/sys/fs/selinux/load bs=16M")
    try:
        warm(lab)
        lab.start_domain()
        check_guest(lab, "warm")
    finally:
        lab.sh("load_policy")


def test_an_unconfined_launch_takes_stock_too(lab):
    warm(lab)
    lab.start("-m 32" + shared_cell("m", 32, "bind 1"))
    assert (lab.pages(), lab.zeroings()) == ([{1: PAGES}], [])
    assert set(lab.huge_files(lab.pid()).values()) == {"system_u:object_r:hugetlbfs_t:s0"}
    lab.stop()


def test_another_unit_runs_the_launcher_as_it_would_any_program(lab):
    for name, command in (("ours", "qemu-prealloc --pin none sleep 99"), ("plain", "sleep 99")):
        lab.write(
            f"/etc/systemd/system/{name}.service", f"[Service]\nType=exec\nExecStart={command}"
        )
    lab.sh("systemctl daemon-reload && systemctl start ours plain")
    ours, plain = lab.sh("systemctl show -P MainPID ours plain").split()
    assert lab.label_of_process(ours) == lab.label_of_process(plain)
    lab.sh("systemctl stop ours plain")
