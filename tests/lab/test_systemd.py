"""The packaged units, with all their confinement, under a real systemd. Node 1 has CPUs 4-7."""
from pathlib import Path

import pytest
from harness import LAUNCHER, PAGE, PROJECT, eventually
from labs import parse_cpus, shared_cell

TARGETS = ("default", "sysinit", "basic", "shutdown")
PRESET = PROJECT / "tools/packaging/50-qemu-prealloc.preset"
FILES = {
    **{
        f"/etc/systemd/system/{unit.name}": unit.read_bytes()
        for unit in (PROJECT / "tools/packaging").glob("*.service")
    },
    **{f"/etc/systemd/system/{name}.target": b"[Unit]\nAllowIsolate=yes\n" for name in TARGETS},
    f"/etc/systemd/system-preset/{PRESET.name}": PRESET.read_bytes(),
    "/etc/systemd/system/service.d/log.conf": b"[Service]\nStandardOutput=append:/run/units.log\n",
    "/etc/os-release": b"ID=lab\n",
    "/etc/passwd": b"root:x:0:0::/:/bin/sh\nu:x:9:9::/:/bin/sh\n",
    "/etc/qemu-prealloc/config.toml": b"[service]\nguest-group = 9\n"
    b"[guest.kept]\nkeep-warm = true\n",
    "/usr/bin/qemu-prealloc": Path(LAUNCHER).read_bytes(),
    "/var/tmp/.keep": b"",
}
LAB = {
    "shape": "duo",
    "programs": ["systemctl", "setpriv"],
    "files": FILES,
    "init": "/lib/systemd/systemd",
}
POOLS = {0: 16, 1: 16}
AS_USER = "/usr/bin/setpriv --reuid 9 --regid 9 --clear-groups"
MEMORY = "-m 64" + shared_cell("a", 64, "bind 1")


def logged(lab, text):
    return text in lab.run("cat /run/units.log")[1]


@pytest.fixture
def systemd(lab):
    lab.await_systemd()
    lab.sh("chmod 1777 /dev/hugepages")
    lab.sh("rm -f /run/units.log; systemctl reset-failed")
    yield lab
    lab.sh("systemctl stop qemu-prealloc qemu-prealloc-govern; rm -rf /var/lib/qemu-prealloc")


def start_service(lab):
    lab.sh("systemctl start qemu-prealloc")
    eventually(lambda: logged(lab, "listening"))
    status = lab.sh("cat /proc/$(systemctl show -P MainPID qemu-prealloc)/status")
    assert "Seccomp:\t2" in status and "NoNewPrivs:\t1" in status


def test_a_first_boot_enables_neither_unit(systemd):
    assert "Detected first boot" in systemd.sh("dmesg")
    states = systemd.run("systemctl is-enabled qemu-prealloc qemu-prealloc-govern")[1]
    assert states.split() == ["disabled", "disabled"]


def test_the_service_grows_fills_and_hands_over_and_its_stop_harms_no_guest(systemd):
    lab = systemd
    start_service(lab)
    said = lab.start(MEMORY, "--grow-pool", front=AS_USER)
    assert "from the service" in said and len(said.splitlines()) == 1
    assert lab.pages() == [{1: 32}] and lab.zeroed_by()[1][0] <= {4, 5, 6, 7}
    lab.sh("systemctl stop qemu-prealloc")
    assert (lab.pages(), lab.pools(), lab.pools("surplus")) == ([{1: 32}], {0: 16, 1: 32}, {})
    lab.stop()
    eventually(lab.pools, POOLS)


def test_a_kept_guest_is_warm_again_after_the_service_crashes(systemd):
    lab = systemd
    lab.set_pools({1: 32})
    start_service(lab)
    lab.start(MEMORY, name="kept", front=AS_USER)
    eventually(lambda: "kept" in lab.run("cat /var/lib/qemu-prealloc/layouts.json")[1])
    lab.sh("rm /run/units.log; systemctl kill --signal=KILL --kill-who=main qemu-prealloc")
    eventually(lambda: logged(lab, "listening"))
    assert lab.pools("free") == {}
    lab.forget_zeroings()
    lab.stop("kept")
    eventually(lambda: len(lab.zeroings()), 32)
    lab.start(MEMORY, name="kept", front=AS_USER)
    assert (lab.pages("kept"), lab.zeroings()) == ([{1: 32}], [])


def huge_inodes(lab, pid="$(systemctl show -P MainPID qemu-prealloc)"):
    lines = lab.run(f"stat -Lc '%o %i' /proc/{pid}/fd/* 2>/dev/null")[1].splitlines()
    return {line.split()[1] for line in lines if line.startswith(f"{PAGE} ")}


@pytest.mark.parametrize("action", ["reload", "restart", "kill --signal=KILL --kill-who=main"])
def test_stock_its_grown_pages_and_the_socket_outlast(systemd, action):
    lab = systemd
    start_service(lab)
    lab.sh(f"qemu-prealloc warm --grow-pool qemu-system-x86_64 {MEMORY}")
    staged, socket = huge_inodes(lab), lab.sh("stat -c %i /run/qemu-prealloc/socket")
    lab.sh(f": >/run/units.log; systemctl {action} qemu-prealloc")
    eventually(lambda: logged(lab, "reloaded" if action == "reload" else "listening"))
    assert lab.sh("stat -c %i /run/qemu-prealloc/socket") == socket
    lab.start(MEMORY, front=AS_USER)
    assert staged and huge_inodes(lab, "$(cat g.pid)") == staged and lab.zeroings() == []
    # QEMU holds the lifeline of the grown pages, and nobody else does.
    lifeline = lab.sh(
        "for fd in /proc/$(pidof prealloc-keeper)/fd/*; do readlink $fd; done | grep pipe"
    )
    assert lifeline.strip() in lab.sh("ls -l /proc/$(cat g.pid)/fd")
    lab.stop()
    eventually(lab.pools, POOLS)


def test_a_killed_service_never_hands_out_a_used_file(systemd):
    lab = systemd
    lab.set_pools({1: 64})
    start_service(lab)
    lab.sh(f"qemu-prealloc warm qemu-system-x86_64 {MEMORY}")
    staged = huge_inodes(lab)
    eventually(lambda: huge_inodes(lab, 1), staged)
    lab.start(MEMORY, name="first", front=AS_USER)
    lab.sh(": >/run/units.log; systemctl kill --signal=KILL --kill-who=main qemu-prealloc")
    eventually(lambda: logged(lab, "listening"))
    assert (huge_inodes(lab), huge_inodes(lab, 1)) == (set(), set())
    lab.start(MEMORY, name="second", front=AS_USER)
    assert huge_inodes(lab, "$(cat first.pid)") == staged != huge_inodes(lab, "$(cat second.pid)")
    assert len(lab.zeroings()) == 32


def test_a_stop_frees_the_stock_and_removes_the_socket(systemd):
    lab = systemd
    start_service(lab)
    lab.sh(f"qemu-prealloc warm --grow-pool qemu-system-x86_64 {MEMORY}")
    lab.sh("systemctl stop qemu-prealloc; [ ! -e /run/qemu-prealloc/socket ]")
    eventually(lambda: (lab.pools(), lab.pools("free")), (POOLS, POOLS))


@pytest.mark.parametrize("daemon", ["libvirtd", "virtqemud"])
def test_libvirt_starts_only_once_the_service_listens(systemd, daemon):
    systemd.sh(
        f"""printf '[Service]\\nType=oneshot\\nExecStart=%s\\n' \\
        '/.busybox/ls /run/qemu-prealloc/socket' \\
            >/etc/systemd/system/{daemon}.service
        systemctl daemon-reload && systemctl start qemu-prealloc {daemon}"""
    )
    assert f"{daemon}.service" in systemd.sh("systemctl show -P Before qemu-prealloc")


def test_the_service_sees_every_hugetlbfs(systemd):
    lab = systemd
    lab.sh("mkdir -p /dev/hugepages1G; mount -t hugetlbfs none /dev/hugepages1G")
    start_service(lab)
    pid = lab.sh("systemctl show -P MainPID qemu-prealloc").strip()
    assert lab.sh(f"stat -fc %t /proc/{pid}/root/dev/hugepages1G").strip() == "958458f6"


def test_the_governor_narrows_a_slice_and_restores_it_when_stopped(systemd):
    lab = systemd
    # TCG reports no steal, so the unit alone is shown a /proc/stat with 10% of it.
    lab.sh(
        """mkdir -p /fake/proc /etc/systemd/system/qemu-prealloc-govern.service.d
        printf '[Service]\\nExecStart=\\nExecStart=qemu-prealloc govern --sysroot /fake\\n' \\
            >/etc/systemd/system/qemu-prealloc-govern.service.d/fake.conf
        printf '[Service]\\nUser=u\\nExecStart=/.busybox/sleep 99\\n' >/etc/systemd/system/w.service
        feed() {
            for cpu in 0 1 2 3 4 5 6 7; do echo "cpu$cpu $(($1 * 9)) 0 0 0 0 0 0 $1 0 0"; done \\
                >/fake/stat; mv /fake/stat /fake/proc/stat
        }
        feed 0; (n=0; while sleep 1; do feed $((n += 10)); done) & echo $! >feeder.pid
        systemctl daemon-reload && systemctl start w qemu-prealloc-govern"""
    )

    def mask():
        pid = "$(systemctl show -P MainPID w)"
        return parse_cpus(lab.sh(f"grep Cpus_allowed_list /proc/{pid}/status | cut -f2"))

    eventually(mask, {0, 1})
    lab.sh("systemctl daemon-reload")
    eventually(mask, {0, 1})
    lab.sh("systemctl stop qemu-prealloc-govern")
    assert mask() == set(range(8))
    assert lab.sh("systemctl show -P Result qemu-prealloc-govern; systemctl stop w") == "success\n"
