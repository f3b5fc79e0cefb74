"""Runs the tutorial's own commands, and holds their output against what the page shows."""
import re
import shutil
import subprocess
from pathlib import Path

from companions import fill_status
from harness import eventually, mapped_pages, pool, proc
from virt import PLAIN, WRAPPER, virsh

PAGE = Path(__file__).parents[2] / "docs/tutorial.md"
STEP = re.compile(r"^# (.*<<END\n(?:.*\n)*?END|.*)\n((?:(?!# ).*\n)*)", re.MULTILINE)


def steps():
    """Each command of the page, with the output below it."""
    blocks = re.findall(r"^```console\n(.*?)^```", PAGE.read_text(), re.MULTILINE | re.DOTALL)
    return [step for block in blocks for step in STEP.findall(block)]


def wording(text):
    """The words of some output, without the figures and bars that differ from host to host."""
    return re.sub(r"\d+([-.,]\d+)*|\[[#.]+\]", "N", text).split()


def shows(shown, printed):
    """Three dots that end a line of the page stand for any output."""
    parts = [re.escape(" ".join(wording(part))) for part in shown.split("...\n")]
    return re.fullmatch(".*".join(parts), " ".join(wording(printed))) is not None


def kind_of_start():
    """By QEMU's real command line, and the record that a background fill leaves it."""
    pid = int(Path("/run/libvirt/qemu/web.pid").read_text())
    if fill_status(pid)[0]:
        return "background"
    assert mapped_pages(pid) == 512
    return "cold" if '"prealloc":false' in proc(pid, "cmdline") else "plain"


def test_the_tutorial_does_what_it_shows(package, nothing_left_behind, tmp_path):
    def run(command):
        result = subprocess.run(
            ["bash", "-c", command],
            cwd=tmp_path,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=120,
            check=False,
        )
        print(f"# {command}\n{result.stdout}", end="")
        return result

    shutil.copy(package, tmp_path)
    subprocess.run(["dpkg", "--purge", "qemu-prealloc"], check=True)
    Path("/var/log/libvirt/qemu/web.log").unlink(missing_ok=True)
    free = pool("free")
    starts, differing = [], []
    try:
        for command, shown in steps():
            if command.startswith("grep") and starts[-1] == "background":
                eventually(lambda: "is complete" in run(command).stdout)
            result = run(command)
            assert result.returncode == 0, result.stdout
            if not shows(shown, result.stdout):
                differing.append(command)
            if command == "virsh start web":
                starts.append(kind_of_start())
                eventually(lambda: pool("free"), free - 512)
            if command == "virsh destroy web":
                eventually(lambda: pool("free"), free)
            if command.startswith("virsh dumpxml"):
                assert PLAIN in result.stdout
        assert starts == ["cold", "background", "plain"]
        assert not Path(WRAPPER).exists()
        assert not differing
    finally:
        virsh("destroy web; undefine web", check=False)
        subprocess.run(["dpkg", "--install", "--force-confnew", package], check=True)
