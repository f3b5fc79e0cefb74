"""The packages, and a Red Hat host's layout. All this is for tests/installed/sandbox alone."""
import contextlib
import os
import subprocess
from pathlib import Path

from harness import LAUNCHER

HOOK = Path("/etc/libvirt/hooks/qemu.d/qemu-prealloc")
HOOK_PROGRAM = Path("/usr/sbin/qemu-prealloc-hook")
NOTES = Path("/run/qemu-prealloc-pins")
RED_HAT_QEMU = Path("/usr/libexec/qemu-kvm")
RED_HAT_WRAPPER = "/usr/libexec/qemu-prealloc/qemu-kvm"


def run(*command, **options):
    result = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, check=False, **options
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def build_deb(folder):
    run("cpack", "-G", "DEB", "-B", folder, cwd=Path(LAUNCHER).parent)
    [deb] = folder.glob("*.deb")
    return deb


def built_rpm():
    [package] = Path(os.environ["RPMS"]).glob(f"qemu-prealloc-[0-9]*.{os.uname().machine}.rpm")
    return package


def rpm(*words):
    """Debian's rpm would keep its database outside the sandbox, and knows no Debian package."""
    no_dependencies = [] if words[0] == "--query" else ["--nodeps"]
    return run("rpm", "--dbpath", "/var/lib/rpm", *no_dependencies, *words)


@contextlib.contextmanager
def noted_reloads(folder):
    """As if systemd ran. Yields an environment, and what takes the calls that concern libvirt."""

    def calls():
        made = (folder / "calls").read_text().splitlines()
        (folder / "calls").write_text("")
        return [call for call in made if "virt" in call]

    for name in ("systemctl", "deb-systemd-invoke"):
        (folder / name).write_text(f'#!/bin/sh\necho "$@" >>{folder}/calls; exit 1\n')
        (folder / name).chmod(0o755)
    (folder / "calls").touch()
    Path("/run/systemd/system").mkdir(parents=True)
    try:
        yield {**os.environ, "PATH": f"{folder}:{os.environ['PATH']}"}, calls
    finally:
        Path("/run/systemd/system").rmdir()


@contextlib.contextmanager
def red_hat_qemu():
    """The only QEMU is /usr/libexec/qemu-kvm."""
    hidden = Path("/usr/hidden")
    hidden.mkdir()
    programs = [*Path("/usr/bin").glob("qemu-system-*"), *Path("/usr/bin").glob("kvm")]
    RED_HAT_QEMU.write_bytes(Path("/usr/bin/qemu-system-x86_64").read_bytes())
    RED_HAT_QEMU.chmod(0o755)
    for program in programs:
        program.rename(hidden / program.name)
    try:
        yield
    finally:
        for program in programs:
            (hidden / program.name).rename(program)
        hidden.rmdir()
        RED_HAT_QEMU.unlink()
        for probed in Path("/var/cache/libvirt/qemu/capabilities").glob("*.xml"):
            if "/qemu-kvm<" in probed.read_text():
                probed.unlink()
