"""What installing, upgrading and erasing the RPM do to a host."""
from pathlib import Path

from packages import HOOK, HOOK_PROGRAM, built_rpm, noted_reloads, rpm, run
from virt import CONFIG

PROGRAM = Path("/usr/bin/qemu-prealloc")
ENABLED = Path("/etc/systemd/system/multi-user.target.wants/qemu-prealloc.service")
QEMU_SPEC = """Name: qemu-kvm-core
Version: 1
Release: 1
Summary: An empty stand-in
License: none
BuildArch: noarch
%description
%files
"""


def test_the_service_starts_disabled_and_stays_enabled_until_the_package_goes(installed):
    assert not ENABLED.is_symlink()
    run("systemctl", "enable", "qemu-prealloc")
    rpm("--reinstall", built_rpm())
    assert ENABLED.exists()
    rpm("--erase", "qemu-prealloc")
    assert not ENABLED.is_symlink()


def test_an_edited_configuration_is_kept(installed):
    assert "cn" in rpm("--query", "--qf", "[%{fileflags:fflags} ]", "qemu-prealloc").stdout.split()
    CONFIG.write_text('pin = "none"\n')
    rpm("--reinstall", built_rpm())
    assert CONFIG.read_text() == 'pin = "none"\n'
    rpm("--erase", "qemu-prealloc")
    assert Path(f"{CONFIG}.rpmsave").read_text() == 'pin = "none"\n'


def test_a_new_qemu_moves_the_wrappers_ctime_and_spoils_no_verification(installed, tmp_path):
    (tmp_path / "qemu.spec").write_text(QEMU_SPEC)
    run(
        "rpmbuild", "--dbpath", tmp_path, "-D", f"_topdir {tmp_path}", "-bb", tmp_path / "qemu.spec"
    )
    before = PROGRAM.stat().st_ctime_ns
    rpm("--install", *tmp_path.glob("RPMS/*/*.rpm"))
    rpm("--erase", "qemu-kvm-core")
    assert PROGRAM.stat().st_ctime_ns > before
    assert rpm("--verify", "qemu-prealloc").stdout == ""


def test_the_hook_comes_and_goes_and_libvirt_is_reloaded(tmp_path):
    reloads = ["reload libvirtd.service", "reload virtqemud.service"]
    with noted_reloads(tmp_path) as (environment, calls):
        path = ("--define", f"_install_script_path {environment['PATH']}")
        rpm("--install", *path, built_rpm())
        assert (HOOK.resolve(strict=True), calls()) == (HOOK_PROGRAM, reloads)
        rpm("--erase", *path, "qemu-prealloc")
        assert (HOOK.is_symlink(), calls()) == (False, reloads)


def test_it_requires_neither_libvirts_daemon_nor_selinux():
    required = rpm("--query", "--requires", "--package", built_rpm()).stdout
    assert "libtbb" in required
    assert not [word for word in ("libvirt-daemon", "selinux", "policy") if word in required]
