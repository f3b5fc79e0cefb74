"""A firmware that writes all its RAM and reads it back, under KVM or TCG.

Give QEMU `-bios FILE -debugcon file:REPORT`; firmware/ram_check.c says what it reports.
"""
import re
import subprocess
import tempfile
from pathlib import Path

SOURCE = Path(__file__).parent / "firmware/ram_check"
LAST_LINE = "^wrong=[0-9]"


def build(spin=False):
    """The image. With `spin`, all vCPUs stay busy after the check, where they would halt."""
    flags = "-m32 -O1 -Wall -Werror -ffreestanding -fno-pic -fno-stack-protector -nostdlib -static"
    link = ["-T", f"{SOURCE}.ld", "-Wl,--build-id=none"]
    with tempfile.TemporaryDirectory() as scratch:
        image = Path(scratch) / "image"
        command = ["gcc", *flags.split(), *link, f"-DSPIN={spin:d}", f"{SOURCE}.c", "-o", image]
        subprocess.run(command, check=True)
        return image.read_bytes()


def parse(report):
    """The figures of the latest run."""
    return {name: int(number) for name, number in re.findall(r"(\w+)=(\d+)", report)}


def sound(mib):
    """What a guest of that size reports if its RAM was all zero and kept what it wrote."""
    pages = (mib - 2) * 256
    return {"pages": pages, "zero": pages, "marked": 0, "wrong": 0}
