"""The arm64 programs that tools/setup-arm64 unpacks, as the contents of an initramfs."""
import os
import re
from pathlib import Path

import initramfs

QEMU = "qemu-system-aarch64"
HOME = Path(__file__).resolve().parents[1] / "build/arm64"
ROOT = HOME / "root"
LOADER = ROOT / "lib/ld-linux-aarch64.so.1"


class Userland(initramfs.Userland):
    """A bare name is one of the unpacked programs. A path is that of a cross-built one."""

    def find(self, name: str) -> str:
        path = Path(name) if "/" in name else ROOT / "usr/bin" / name
        if not path.is_file():
            raise FileNotFoundError(f"cannot find {path}; run tools/test arm64")
        return os.path.abspath(path)

    def inside(self, path: str) -> str:
        return os.path.normpath(path).removeprefix(str(ROOT))

    def closure(self, path: str) -> set[str]:
        listing = initramfs.output("qemu-aarch64", "-L", str(ROOT), str(LOADER), "--list", path)
        libraries = re.findall(r"(/\S+) \(0x", listing)
        return {path, str(LOADER), *(f"{ROOT}{self.inside(name)}" for name in libraries)}
