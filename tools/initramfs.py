"""Packs programs, with their libraries, into an initramfs for a throwaway guest."""
import lzma
import os
import platform
import re
import shutil
import subprocess
from pathlib import Path
from typing import IO, Iterable, Mapping

# Arm has no default machine, and its default CPU has 32 bits.
ARM_BOARD = ["-machine", "virt,gic-version=3", "-cpu", "neoverse-n1"]
ARM_CONSOLE = "ttyAMA0"
BOARD, CONSOLE = (ARM_BOARD, ARM_CONSOLE) if platform.machine() == "aarch64" else ([], "ttyS0")
QEMU = f"qemu-system-{platform.machine()}"
KERNEL = Path(os.environ.get("NUMALAB_KERNEL", Path(__file__).parents[1] / "build/guest/vmlinuz"))
MODULES = Path(os.environ.get("NUMALAB_MODULES", KERNEL.parent / "modules"))
QUICK_BOOT = "quiet panic=-1 mitigations=off cryptomgr.notests"
KERNEL_ARGUMENTS = f"console={CONSOLE} {QUICK_BOOT}"
FIRMWARE = [
    "bios-256k.bin",
    "bios-microvm.bin",
    "kvmvapic.bin",
    "linuxboot_dma.bin",
    "keymaps/en-us",
]
PRELUDE = """#!/.busybox/busybox sh
export PATH=/usr/local/bin:/usr/bin:/bin:/.busybox HOME=/tmp
/.busybox/busybox --install -s /.busybox
mkdir -p /proc /sys /dev /tmp /run /bin /etc; [ -e /bin/sh ] || ln -s /.busybox/sh /bin/sh
mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t devtmpfs dev /dev
chmod 1777 /tmp; cd /tmp
"""


def which(name: str) -> str:
    path = shutil.which(name)
    if path is None:
        raise FileNotFoundError(f"cannot find {name}; run tools/setup test")
    return os.path.abspath(path)


def output(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout


def closure(path: str) -> set[str]:
    """The program, its shared libraries, and what a QEMU or a systemd needs beside those."""
    files = {path}
    if Path(path).name == "systemd":  # since version 255; it is sought under /usr
        files.update(map(str, Path("/usr/lib/systemd").glob("systemd-executor")))
    is_qemu = Path(path).name.startswith("qemu-system-")
    if is_qemu:
        files.update(map(str, Path(path).parents[1].glob("lib/*/qemu/accel-tcg-x86_64.so")))
    files.update(re.findall(r"(/\S+) \(0x", output("ldd", *files)))
    for folder in output(path, "-L", "help").splitlines() if is_qemu else []:
        files.update(filter(os.path.isfile, (f"{folder}/{name}" for name in FIRMWARE)))
    return files


class Userland:
    """Where a guest's programs come from: this host."""

    def find(self, name: str) -> str:
        return which(name)

    def inside(self, path: str) -> str:
        """The name of that file in the guest."""
        return os.path.normpath(path)

    def closure(self, path: str) -> set[str]:
        return closure(path)


def modules(names: Iterable[str]) -> dict[str, bytes]:
    """Those modules of the guests' kernel, each after the ones that it needs."""
    found: dict[str, bytes] = {}
    for name in names:
        path = next(MODULES.rglob(re.sub("[-_]", "[-_]", name) + ".ko*"), None)
        if path is None:
            raise FileNotFoundError(f"there is no module {name} in {MODULES}; run tools/setup test")
        data = lzma.decompress(path.read_bytes()) if path.suffix == ".xz" else path.read_bytes()
        needs = re.search(rb"\0depends=([^\0]+)", data)
        found.update(modules(needs[1].decode().split(",") if needs else []))
        found[path.name.removesuffix(".xz")] = data
    return found


def write_cpio(out: IO[bytes], files: Mapping[str, bytes]) -> None:
    entries = {str(folder): (0o40755, b"") for name in files for folder in Path(name).parents}
    entries.update({name: (0o100755, data) for name, data in files.items()})
    ordered = sorted(entries.items()) + [("TRAILER!!!", (0, b""))]
    for inode, (name, (mode, data)) in enumerate(ordered):
        encoded = os.fsencode(name) + b"\0"
        fields = (inode, mode, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(encoded), 0)
        for chunk in (b"070701" + b"%08x" * 13 % fields + encoded, data):
            out.write(chunk + b"\0" * (-len(chunk) % 4))
    out.flush()


def write(
    out: IO[bytes],
    script: str,
    programs: Iterable[str] = (),
    extra: Mapping[str, bytes] | None = None,
    userland: Userland = Userland(),
) -> None:
    """Writes an initramfs that runs `script` under busybox. Each program is on its PATH."""
    busybox = userland.find("busybox")
    paths = [userland.find(name) for name in programs]
    needed = set().union(*(userland.closure(path) for path in [busybox, *paths]))
    files = {userland.inside(path): Path(path).read_bytes() for path in needed}
    links = "".join(
        f"[ -e /bin/{Path(path).name} ] || ln -s '{userland.inside(path)}' /bin/\n"
        for path in paths
    )
    files["/.busybox/busybox"] = files[userland.inside(busybox)]
    files["/init"] = (PRELUDE + links + script).encode()
    write_cpio(out, {**files, **(extra or {})})


def boot_arguments(initrd: str) -> list[str]:
    """QEMU's arguments to boot that initramfs, with the console on standard output."""
    console = "-nodefaults -display none -serial stdio -no-reboot".split()
    kernel = ["-kernel", str(KERNEL), "-initrd", initrd, "-append", KERNEL_ARGUMENTS]
    return [*BOARD, *console, *kernel]
