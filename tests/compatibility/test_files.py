"""Configuration files and layouts.json that were written for the release, or by it."""
import json
import re

import pytest
from harness import eventually, mapped_pages, memory
from initramfs import QEMU
from make_sysroot import make_sysroot
from release import NEW, OLD, SOURCE, released_flags, run, using
from served import huge_inodes

LAUNCH_KEYS = """
pin = [4, 5]
host-nodes = "1"
hugepages = "2 MiB"
grow-pool = true
threads = 3
fill-cpus = "4-6"
no-handover = false
handover = true
enabled = true
keep-warm = false
report = "/tmp/report"
socket = "none"
quiet = true
verbose = false
"""
OTHER_SECTIONS = """
[qemu]
kvm = "/bin/true"
[service]
group = "root"
max-stock = "8 GB"
state-directory = "/tmp"
[govern]
cgroups = ["a.slice", "b.slice"]
high = "5%"
low = 0.5
interval = "500ms"
dry-run = true
"""
EVERY_KEY = LAUNCH_KEYS + OTHER_SECTIONS


def shipped():
    return (SOURCE / "tools/packaging/config.toml").read_text()


def from_the_manual():
    page = (SOURCE / "docs/configuration.md").read_text()
    return re.search(r"```toml\n(.*?)```", page, re.S)[1].replace("1 GiB", "2 MiB")


FILES = {
    "every key": lambda: EVERY_KEY,
    "in a section": lambda: f'threads = 1\n[guest."db-*"]{LAUNCH_KEYS}[guest.db-1]\nthreads = 2\n',
    "underscores": lambda: re.sub(r"^(\w+)-", r"\1_", EVERY_KEY, flags=re.M),
    "from Windows": lambda: "\ufeff" + EVERY_KEY.replace("\n", "\r\n"),
    "contradicting": lambda: "hugepages = '2M'\nhandover = true\nno-handover = true\n",
    "turned off": lambda: "hugepages = '2M'\n[guest.db-1]\nenabled = false\n",
    "as shipped": shipped,
    "uncommented": lambda: re.sub(r"^#(?! )", "", shipped(), flags=re.M),
    "from the manual": from_the_manual,
}


def test_no_released_key_is_left_out_here():
    flags = released_flags("run") | released_flags("serve") | released_flags("govern")
    keys = {flag[2:] for flag in flags} - {"", "config", "sysroot"}
    assert keys <= set(re.findall(r"^([a-z-]+) =", EVERY_KEY, re.M))


@pytest.mark.parametrize("name", FILES)
def test_a_configuration_means_what_it_meant(tmp_path, name):
    make_sysroot(tmp_path / "root", nodes=2, cores=4, threads=1, pages=16)
    (tmp_path / "config").write_bytes(FILES[name]().encode())

    def decisions(program):
        options = ["--json", "--sysroot", "root", "--config", "config", "--socket", "none"]
        line = [QEMU, "-name", "db-1", "-smp", "2", "-m", "16"]
        result = run(program, "plan", *options, *line, cwd=tmp_path)
        assert result.returncode == 0, result.stderr
        plan = json.loads(result.stdout)
        wanted = "action", "page_size", "bound_nodes", "shares"
        pins = [vcpu["cpus"] for vcpu in plan["vcpus"]]
        if '\npin = "one-to-one"' in FILES[name]():  # which CPUs it picks is no promise
            pins = list(map(len, pins))
        return [[backend[key] for key in wanted] for backend in plan["backends"]], pins

    assert decisions(NEW) == decisions(OLD)


def test_the_service_stages_every_layout_that_the_other_stored(both, serve, start):
    first, second = both
    service = serve(first, "keep-warm = true\n")
    lines = {
        "plain": memory(mib=8),
        "böund": memory("file", mib=16, more="prealloc=on,host-nodes=0,policy=bind"),
        "cells": ["-m", "12"],
    }
    for cell, mib in enumerate((4, 8)):
        backend = f"memory-backend-memfd,id=m{cell},size={mib}M,hugetlb=on,prealloc=on"
        lines["cells"] += ["-object", backend, "-numa", f"node,memdev=m{cell}"]
    for name, line in lines.items():
        start(first, ["-S", "-name", name, *line], service.options).stop()
    layouts = service.layouts_file
    eventually(lambda: layouts.exists() and set(service.layouts()), {*lines})
    stored = json.loads(layouts.read_text())
    service.stop()

    with using(second):
        service.start()
        expected = [("böund", 8), ("cells", 2), ("cells", 4), ("plain", 4)]
        eventually(lambda: sorted(service.stock()), [(g, "ready", n) for g, n in expected])
    assert json.loads(layouts.read_text()) == stored
    staged = service.files()
    guest = start(second, ["-S", "-name", "cells", *lines["cells"]], service.options)
    assert huge_inodes(guest.pid) < staged and mapped_pages(guest.pid) == 6
