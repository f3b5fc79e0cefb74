"""How the commands reach a real libvirtd, and take its domains by name."""
import json
import os
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
from domains import ODD, command, definition, emulator_in, pid_of, planned
from harness import mapped_pages, pages_in_use, pool
from remedies import launchers
from virt import BOUND, MEMFD, PLAIN, SHARED, WRAPPER, domain_xml, on, stock

NOBODY = {"user": "nobody", "group": "nogroup", "extra_groups": []}


def test_warm_and_bench_take_a_domain(add, configure, tmp_path):
    configure('[service]\nguest-group = "libvirt-qemu"\n[guest."*"]\nthreads = 1\n')
    add(ODD, emulator=WRAPPER, extra=SHARED + BOUND)
    small = tmp_path / "small.xml"
    small.write_text(domain_xml("small", pages=2))
    with subprocess.Popen(["qemu-prealloc", "serve"], stderr=subprocess.PIPE, text=True) as service:
        try:
            assert "listening" in service.stderr.readline()
            command("warm", "--domain", ODD)
            assert stock() == [(ODD, "ready")]
            add("unwrapped", pool("free") + 1)
            said = command("plan", "--domain", "unwrapped", "--xml", small, status=125).stdout
            assert launchers("stock_out_of_reach", said) == ()
            assert on("unwrapped", "start", check=False).returncode != 0
            used = pages_in_use()
            on(ODD, "start")
            assert stock() == [] and pages_in_use() == used and mapped_pages(pid_of(ODD)) == 16
        finally:
            service.terminate()
    (tmp_path / "g.xml").write_text(on(ODD, "dumpxml"))  # of a running domain
    report = command("bench", "start", "--runs", 1, "--json", "--xml", tmp_path / "g.xml").stdout
    assert {"cold", "warm", "cold-with"} <= {case["name"] for case in json.loads(report)["cases"]}


def test_a_domain_is_named_alike_to_every_command(add):
    add("db-1")
    assert (
        planned("db-1")
        == planned("--domain", "db-1")
        == json.loads(command("plan", "db-1", "--json").stdout)
    )
    assert "no domain 'db-2'" in command("plan", "db-2", status=125).stderr
    assert "no domain 'db-2'" in command("warm", "db-2", status=125).stderr
    assert command("enable", "--domain", "db-1").stdout.startswith("db-1: definition changed")
    on("db-1", "start")
    for words in (["db-1"], ["--domain", "db-1"], ["--domain=db-1"]):
        assert "db-1 (PID" in command("status", *words, "--sample", "0.01").stdout


@pytest.mark.parametrize(
    "words, message",
    [
        (["enable", "g", "absent"], "has no domain 'absent'; 'virsh list --all'"),
        (["plan", "--domain", "a\nb"], r"has no domain 'a\x0ab'"),
        (["warm", "--domain", "g", "--domain", "g"], "takes one --domain"),
        (["enable"], "either the names of domains, or --all"),
        (["disable", "g", "--all"], "either the names of domains, or --all"),
        (["plan", "--domain", "g", "qemu-kvm"], "each after its own --domain"),
        (["plan", "--xml", "absent.xml"], "No such file"),
        (["plan", "--xml", "broken.xml"], "broken.xml: line 2 is not XML"),
        (["plan", "--xml", "network.xml"], "root element is not <domain>"),
        (["bench", "start", "--xml", "bare.xml"], "bare.xml: cannot get its command line"),
        (["plan", "--xml", "entity.xml"], "DOCTYPE"),
        (["plan", "--xml", "/dev/zero"], "over the limit of 1 MiB"),
        (["enable", "--all", "-connect"], "unknown option"),
        (["enable", "--all", "--connect", "test:///default"], "not libvirt's QEMU driver"),
        (["enable", "g", "--connect", "qemu:///system?socket=down"], "systemctl start libvirtd"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(add, tmp_path, words, message):
    before = definition(add("g"))
    (tmp_path / "broken.xml").write_text("<domain>\n<name></domain>")
    (tmp_path / "network.xml").write_text("<network/>")
    (tmp_path / "bare.xml").write_text("<domain type='qemu'/>")
    (tmp_path / "entity.xml").write_text("<!DOCTYPE d [<!ENTITY e 'e'>]><domain>&e;</domain>")
    result = command(*words, status=125, cwd=tmp_path)
    assert result.stdout == "" and result.stderr.count("\n") == 1 and message in result.stderr
    assert definition("g") == before


def test_no_permission_and_another_host_are_explained():
    with socket.socket(socket.AF_UNIX) as private:
        private.bind("/run/private-socket")
        private.listen()
        os.chmod("/run/private-socket", 0o700)
        uri = {
            "PATH": "/usr/bin",
            "LIBVIRT_DEFAULT_URI": "qemu:///system?socket=/run/private-socket",
        }
        refused = command("enable", "--all", status=125, env=uri, **NOBODY)
    assert "run this as root, or as a member of the group libvirt" in refused.stderr
    with socket.create_server(("127.0.0.1", 0)) as server:
        remote = f"qemu+tcp://127.0.0.1:{server.getsockname()[1]}/system"
        assert "names a host" in command("plan", "--all", "--connect", remote, status=125).stderr


def test_an_embedded_driver_will_do(nothing_left_behind, tmp_path):
    root = Path("/run/embedded")
    (root / "etc/qemu").mkdir(parents=True)
    (root / "etc/qemu.conf").write_text('stdio_handler = "file"\nsecurity_driver = "none"\n')
    shutil.copytree("/var/cache/libvirt/qemu", root / "cache/qemu")  # which spares it a probe
    (root / "etc/qemu/e.xml").write_text(domain_xml("e", extra=MEMFD))
    connect = ["--connect", f"qemu:///embed?root={root}"]
    assert planned(*connect, "--domain", "e")["backends"][0]["shares"][0]["pages"] == 16
    for verb, emulator in (("enable", WRAPPER), ("disable", PLAIN)):
        command(verb, "e", *connect)
        assert emulator_in((root / "etc/qemu/e.xml").read_text()) == emulator


def test_names_complete_as_data(add):
    add(ODD)
    add("plain")

    def complete(*words):
        script = (
            '. /usr/share/bash-completion/completions/qemu-prealloc; COMP_WORDS=("$@"); '
            'COMP_CWORD=$(($# - 1)); _qemu_prealloc "$1" "${@: -1}" "${@: -2:1}"; '
            "eval \"printf '%s\\n' ${COMPREPLY[*]}\""
        )
        shell = ["bash", "-c", script, "bash", "qemu-prealloc", *words]
        return set(subprocess.check_output(shell, text=True).splitlines())

    assert complete("warm", "--domain", "") == complete("enable", "--", "") == {ODD, "plain"}
    assert complete("disable", "p") == {"plain"}
