"""What earlier releases have left in libvirt's domains, and beside them."""
import subprocess
from pathlib import Path

from virt import on

NOTES = Path("/var/lib/qemu-prealloc-emulators")


def test_a_wrappers_path_starts_and_its_note_is_restored(add):
    add("old", emulator="/usr/libexec/qemu-prealloc/qemu-system-x86_64")
    NOTES.mkdir(exist_ok=True)
    (NOTES / on("old", "domuuid").strip()).symlink_to("/bin/qemu-system-x86_64")
    on("old", "start")
    on("old", "destroy")
    subprocess.run(["qemu-prealloc", "disable", "old"], check=True)
    assert "<emulator>/bin/qemu-system-x86_64</emulator>" in on("old", "dumpxml")
