"""The program from the RPM starts real guests."""
import os
import pwd
import re
import subprocess
from pathlib import Path

import initramfs
from harness import eventually, mapped_pages, memory, pages_in_use, proc
from packages import RED_HAT_QEMU, RED_HAT_WRAPPER, built_rpm, rpm, run
from virt import Daemons, Domain


def test_the_unpacked_wrapper_boots_linux_on_filled_hugepages(tmp_path):
    run("sh", "-c", 'rpm2cpio "$0" | cpio --extract --make-directories', built_rpm(), cwd=tmp_path)
    with open(tmp_path / "initrd", "wb") as initrd:
        initramfs.write(initrd, "echo alive; sleep 600")
    before = pages_in_use()
    command = [f"{tmp_path}{RED_HAT_WRAPPER}", "-accel", "tcg", *memory(mib=256)]
    with open(tmp_path / "console", "wb") as console, subprocess.Popen(
        [*command, *initramfs.boot_arguments(initrd.name)], stdin=subprocess.DEVNULL, stdout=console
    ) as guest:
        try:
            eventually(lambda: b"alive" in (tmp_path / "console").read_bytes(), seconds=180)
            assert RED_HAT_QEMU.samefile(f"/proc/{guest.pid}/exe")
            assert "mem-path=/proc/self/fd/" in proc(guest.pid, "cmdline")
            assert pages_in_use() == before + 128
        finally:
            guest.kill()


def test_libvirt_starts_it_as_qemu_and_the_remedy_for_its_removal_works(installed, request):
    daemons = Daemons()
    request.addfinalizer(daemons.close)
    with open("/etc/libvirt/qemu.conf", "a") as settings:  # built into Red Hat's libvirt
        settings.write('user = "qemu"\ngroup = "qemu"\n')
    daemons.restart()
    guest = Domain(mib=64, emulator=RED_HAT_QEMU)
    request.addfinalizer(guest.remove)

    run("qemu-prealloc", "enable", "--all")
    assert f"<emulator>{RED_HAT_WRAPPER}<" in guest.do("dumpxml")
    guest.do("start")
    assert RED_HAT_QEMU.samefile(f"/proc/{guest.pid}/exe")
    assert os.stat(f"/proc/{guest.pid}").st_uid == pwd.getpwnam("qemu").pw_uid
    assert guest.is_filled_by_us() and mapped_pages(guest.pid) == 32
    guest.do("destroy")

    assert "<emulator>" not in rpm("--reinstall", built_rpm()).stderr
    said = rpm("--erase", "qemu-prealloc").stderr
    assert "/etc/libvirt/qemu/g.xml" in said and not Path(RED_HAT_WRAPPER).parent.exists()
    run("sh", "-c", re.search("mkdir -p .*", said)[0])
    guest.do("start")
    assert RED_HAT_QEMU.samefile(f"/proc/{guest.pid}/exe") and not guest.is_filled_by_us()
