#!/usr/bin/python3
"""Stands in for qemu-prealloc-libvirt, with answers from the shell script $LIBVIRT_ANSWERS.

That is given "list" or "domain NAME", and prints names, or a command line if there is one. If it
fails, libvirt is down.
"""
import os
import shlex
import struct
import subprocess

import cbor2

DOMAIN = dict.fromkeys(("running_emulator", "saved_emulator", "unreadable_save"), "")
DOMAIN.update(uses_hugepages=True, preallocates=False, cpus_without_numatune=[])
START = dict.fromkeys(("emulator_cpus", "vcpu_cpus", "memory_mode", "memory_nodes"), "")
START.update(environment={}, vcpu_pins=[], cell_nodes=[], asks_numad=False, runs_as_root=True)


def said(*question):
    script = ["setpriv", "--pdeathsig", "KILL", os.environ["LIBVIRT_ANSWERS"], *question]
    return shlex.split(subprocess.check_output(script, stdin=subprocess.DEVNULL, text=True))


def answer(request, lines):
    name = request.get("name", request.get("uuid"))
    if request["do"] == "list":
        return [{"name": each, "uuid": each} for each in said("list")]
    if request["do"] == "find":
        line = lines[name] = said("domain", name)
        return {**DOMAIN, "name": name, "uuid": name, "emulator": line[0]} if line else None
    return {**START, "name": name, "uuid": name, "argv": lines[name]} if name else None


def main():
    lines = {}
    with open(0, "rb") as requests:
        while size := requests.read(4):
            request = cbor2.loads(requests.read(*struct.unpack("I", size)))
            try:
                reply = cbor2.dumps({"answer": answer(request, lines)})
            except subprocess.CalledProcessError:
                reply = cbor2.dumps({"error": "libvirt is down", "is_lost": True})
            os.write(0, struct.pack("I", len(reply)) + reply)


main()
