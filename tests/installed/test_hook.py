"""The libvirt hook as the package installs it. tests/lab/test_vcpupin.py shows its effect."""
import os
import re
import subprocess

import pytest
from harness import eventually
from packages import HOOK, HOOK_PROGRAM, NOTES, noted_reloads, run
from virt import on

UUID = "c0ffee00-0000-4000-8000-00000000000a"
PINNED = "<cputune><vcpupin vcpu='1' cpuset='0'/></cputune>"
DECOYS = f"""
  <uuid>{UUID}</uuid>
  </metadata>
  <vcpu placement='static' cpuset='7'>2</vcpu>
  <cputune>
    <vcpupin vcpu='0' cpuset='8'/>
"""
XML = f"""<domain type='qemu'>
  <name>g</name>
  <uuid>{UUID}</uuid>
  <vcpu placement='static' cpuset='0-3,8' current='1'>12</vcpu>
  <cputune>
    <vcpupin vcpu='11' cpuset='4,6-7'/>
    <emulatorpin cpuset='5'/>
  </cputune>
</domain>
"""


def notes():
    return {path.name: path.read_text() for path in NOTES.glob("*")}


def call(operation, xml=XML):
    result = subprocess.run(
        [HOOK, "g", operation, "begin", "-"],
        input=xml.encode(),
        capture_output=True,
        env={},
        umask=0o077,
        check=False,
    )
    assert (result.returncode, result.stdout, result.stderr) == (0, b"", b"")
    return notes()


def uuid_of(name):
    return on(name, "domuuid").strip()


def test_a_note_is_for_all_to_read_and_lasts_from_prepare_to_release():
    noted = {UUID: "all 0-3,8\n11 4,6-7\n"}
    assert call("prepare") == noted
    assert [path.stat().st_mode & 0o777 for path in (NOTES, NOTES / UUID)] == [0o755, 0o644]
    for operation in ("start", "started", "stopped", "migrate", "restore", "reconnect", "attach"):
        assert call(operation, XML.replace("6-7", "6")) == noted
    assert call("release") == call("release") == {}


def test_a_note_that_a_crash_has_left_does_not_outlast_the_pins():
    assert call("prepare") != {}
    assert call("prepare", re.sub(" cpuset='.*?'", "", XML)) == {}


@pytest.mark.parametrize(
    "xml",
    ["", "\0\xff", XML.replace(UUID, "../up"), XML.replace(UUID, "")],
    ids=["empty", "binary", "path", "no-uuid"],
)
def test_what_is_no_domain_leaves_no_note(xml):
    assert call("prepare", xml) == call("release", xml) == {}
    assert not (NOTES.parent / "up").exists()


@pytest.mark.parametrize("pins, note", [(PINNED, "1 0\n"), ("", None)], ids=["pinned", "unpinned"])
def test_a_domains_own_text_does_not_steer_the_note(add, pins, note):
    text = f"<![CDATA[{DECOYS}]]>"
    name = add(
        f"<uuid>{UUID} $(false) *",
        extra=f"<description>{text}</description>{pins}"
        f"<metadata><a:a xmlns:a='urn:a'>{text}<!--{DECOYS.replace(UUID, '0')}--></a:a></metadata>",
        vcpus=2,
    )
    assert DECOYS in on(name, "dumpxml")
    on(name, "start")
    assert notes() == ({uuid_of(name): note} if note else {})
    on(name, "destroy")
    eventually(notes, {})


def test_the_hook_comes_and_goes_with_the_package_and_libvirt_is_reloaded(add, package, tmp_path):
    add("g", extra=PINNED, vcpus=2)
    on("g", "start")
    with noted_reloads(tmp_path) as (environment, calls):
        try:
            run("dpkg", "--remove", "qemu-prealloc", env=environment)
            assert not os.path.lexists(HOOK) and not NOTES.exists()
            assert calls() == ["reload libvirtd.service", "reload virtqemud.service"]
            on("g", "destroy")
            on("g", "start")  # by a libvirtd that still counts on a hook
        finally:
            run("dpkg", "--install", package, env=environment)
        assert calls() == ["reload libvirtd.service", "reload virtqemud.service"]
    assert HOOK.resolve() == HOOK_PROGRAM
