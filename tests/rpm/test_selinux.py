"""Both packages against real semodule and Debian's policy store. No kernel loads the result."""
import os
import subprocess
from pathlib import Path

import pytest
from packages import build_deb, built_rpm, rpm, run

MODULE = ["200", "qemu_prealloc", "cil"]


@pytest.fixture(scope="module", autouse=True)
def policy(red_hat_host):
    assert not Path("/sys/fs/selinux/enforce").exists()
    run(
        *("apt-get", "install", "-y", "--no-install-recommends", "selinux-policy-default"),
        env={**os.environ, "DEBIAN_FRONTEND": "noninteractive"},
    )


@pytest.fixture(params=["rpm", "deb"])
def manager(request, tmp_path):
    """How to install the package, and how to remove it."""
    if request.param == "rpm":
        return lambda: rpm("--install", built_rpm()), lambda: rpm("--erase", "qemu-prealloc")
    deb = build_deb(tmp_path)
    return lambda: run("dpkg", "--install", deb), lambda: run("dpkg", "--purge", "qemu-prealloc")


def modules():
    return [line.split() for line in run("semodule", "--list-modules=full").stdout.splitlines()]


def label():
    return run("matchpathcon", "-n", "-m", "file", "/usr/bin/qemu-prealloc").stdout


def test_installing_adds_the_module_and_removing_takes_it_out(manager):
    install, remove = manager
    others, plain = modules(), label()
    assert "SELinux" not in install().stderr
    assert [module for module in modules() if module not in others] == [MODULE]
    assert label() != plain
    assert "SELinux" not in remove().stderr
    assert (modules(), label()) == (others, plain)


def test_a_store_that_cannot_be_changed_fails_no_install(manager):
    install, remove = manager
    run("mount", "--bind", "--read-only", "/var/lib/selinux", "/var/lib/selinux")
    try:
        assert "the SELinux module is not installed" in install().stderr
    finally:
        subprocess.run(["umount", "/var/lib/selinux"], check=True)
    assert MODULE not in modules()
    assert "SELinux" not in remove().stderr
