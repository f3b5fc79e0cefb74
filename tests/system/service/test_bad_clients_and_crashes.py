"""The service and its clients outlast each other's mistakes, and leak nothing."""
import contextlib
import json
import os
import random
import signal
import socket
import socketserver
import subprocess
import sys
import threading
import time

import pytest
from harness import (
    LAUNCHER,
    MIB,
    PAGE,
    PROJECT,
    eventually,
    launcher,
    mapped_pages,
    memory,
    pages_in_use,
    pool,
)
from initramfs import QEMU
from served import GROUP, as_user, huge_inodes


def test_a_member_of_the_group_gets_its_own_file_and_pool_growth(serve, start):
    service, total = serve("", "--group", str(GROUP)), pool("nr")
    guest = start(
        ["-S", *memory(mib=2 * (pool("free") + 4))],
        [*service.options, "--grow-pool"],
        prefix=as_user(GROUP),
    )
    status = os.stat(f"/proc/{guest.pid}/fd/3")
    assert (status.st_uid, status.st_mode & 0o777, pool("nr")) == (61235, 0o600, total + 4)


def test_anyone_else_is_turned_away_whatever_the_sockets_mode(serve, start):
    service = serve("", "--group", str(GROUP))
    service.warm(*memory())
    os.chmod(service.socket, 0o666)
    guest = start(["-S", *memory()], service.options, prefix=as_user())
    assert "this user may not use it" in guest.stderr()
    assert not huge_inodes(guest.pid) & service.files() and mapped_pages(guest.pid) == 32


def test_claims_through_the_service_reach_across_network_namespaces(serve, start):
    service = serve()
    start(["-S"], [*service.options, "--pin", "0"])
    apart = [
        "unshare",
        "--net",
        "--mount",
        "sh",
        "-c",
        'mount -t sysfs sysfs /sys && exec "$@"',
        "sh",
    ]
    result = subprocess.run(
        [*apart, LAUNCHER, *service.options, "--pin", "0", "true"],
        capture_output=True,
        text=True,
        check=False,
    )
    assert "dedicated to another guest" in result.stderr


def supply(**changes):
    file = {
        "size": 2 * PAGE,
        "page_size": PAGE,
        "extents": [[0, 0, 2, 1]],
        "spill_nodes": [],
        "reserve": True,
    }
    return (
        json.dumps({"protocol": 1, "request": "supply", "files": [{**file, **changes}]}).encode()
        + b"\n"
    )


@pytest.mark.parametrize(
    "request_line, complaint",
    [
        (b"hello\n", "malformed"),
        (b"[" * 100000 + b"\n", "nested too deeply"),
        (b"x" * (MIB + 20000), "limit of 1 MiB"),
        (b'{"protocol": 2, "request": "stock"}\n', "protocol 2"),
        (b'{"protocol": 1, "request": "reboot"}\n', "unknown kind"),
        (supply(size=-1), "out of range"),
        (supply(extents=[[0, 1, 2, 1]]), "outside its file"),
        (supply(extents=[[0, 0, 1, 1]]), "do not cover"),
        (supply(extents=[[99, 0, 2, 1]]), "outside the client's cpuset.mems"),
        (supply(size=1 << 50, extents=[[0, 0, 1 << 29, 1]]), "more memory than this host has"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_gets_an_error_and_harms_nothing(serve, request_line, complaint):
    service = serve()
    service.warm("--size", "4M")
    with service.connect() as client:
        try:
            client.sendall(request_line)
        except BrokenPipeError:
            pass
        reply = json.loads(client.makefile().readline())
    assert reply["reply"] == "error" and complaint in reply["message"]
    assert service.stock() == [("", "ready", 2)]


def test_silent_and_flooding_clients_hold_up_nobody(serve, start):
    service = serve()
    service.warm(*memory())
    staged, enough = service.files(), threading.Event()

    def flood(data):
        for _ in range(20000):
            if enough.is_set():
                return
            try:
                with service.connect() as client:
                    client.sendall(data)
            except OSError:
                continue

    silent = [service.connect() for _ in range(300)]
    floods = [
        threading.Thread(target=flood, args=[data])
        for data in (b'{"protocol": 1, "request": "stock"}\n' * 100, b"x" * (4 * MIB))
    ]
    for thread in floods:
        thread.start()
    try:
        guest = start(["-S", *memory()], service.options)
    finally:
        enough.set()
        for thread in floods:
            thread.join()
    assert huge_inodes(guest.pid) == staged
    assert [client.recv(1) for client in silent] == [b""] * 300


@pytest.mark.parametrize("fate", ["absent", "dead", "stuck", "other-version"])
def test_the_launcher_does_without_the_service(serve, start, fate):
    service = serve()
    if fate == "stuck":
        service.process.send_signal(signal.SIGSTOP)
    else:
        service.stop("kill" if fate == "dead" else "terminate")
    if fate == "other-version":
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(service.socket)
        listener.listen()
        threading.Thread(
            target=lambda: listener.accept()[0].sendall(b'{"protocol": 2}\n'), daemon=True
        ).start()
    guest = start(["-S", *memory()], service.options)
    said = {
        "absent": "",
        "dead": "Connection refused",
        "stuck": "within 500 ms",
        "other-version": "protocol 2",
    }[fate]
    assert (
        said in guest.stderr()
        and "filled 64 MiB" in guest.stderr()
        and mapped_pages(guest.pid) == 32
    )
    assert len(guest.stderr().splitlines()) == (2 if said else 1)


def test_a_service_that_talks_but_gets_nowhere_is_given_up(serve, start):
    service = serve()
    service.stop()
    blank = {"protocol": 1, "message": "", "bytes": 0, "progress": [], "found": [], "stock": []}

    def answer(client, *_):
        with contextlib.suppress(ConnectionError):
            # A lease stays open, and the launcher's order comes over it.
            for request in client.makefile():
                while json.loads(request)["request"] != "stock":
                    client.sendall(json.dumps({**blank, "reply": "progress"}).encode() + b"\n")
                    time.sleep(0.1)
                with open("/sys/devices/system/cpu/online", "rb") as claims:
                    line = json.dumps({**blank, "reply": "done"}) + "\n"
                    socket.send_fds(client, [line.encode()], [claims.fileno()])

    with socketserver.ThreadingUnixStreamServer(service.socket, answer) as pretender:
        pretender.daemon_threads = True
        threading.Thread(target=pretender.serve_forever, daemon=True).start()
        try:
            guest = start(["-S", *memory()], service.options)
        finally:
            pretender.shutdown()
    assert "no progress for 5 s" in guest.stderr() and mapped_pages(guest.pid) == 32


def test_a_second_service_and_a_file_in_the_way_are_refused(serve, tmp_path):
    assert "another service does" in serve().run("serve").stderr
    (tmp_path / "data").write_text("precious")
    assert "not a socket" in launcher("serve", "--socket", tmp_path / "data").stderr
    assert (tmp_path / "data").read_text() == "precious"


def test_eight_launchers_race_for_three_files(serve, spawn):
    service = serve()
    for _ in range(3):
        for _ in range(3):
            service.warm(*memory())
        staged = service.files()
        guests = [spawn(["-S", *memory()], service.options) for _ in range(8)]
        assert all(guest.has_started() for guest in guests)
        given = [inode for guest in guests for inode in huge_inodes(guest.pid)]
        assert len(given) == len(set(given)) == 8 and len(staged) == 3 and staged <= set(given)
        for guest in guests:
            guest.stop()


def test_200_rounds_of_kill_9(serve, start, spawn, tmp_path):
    service = serve()
    pattern = random.Random(5).randbytes(MIB)
    (tmp_path / "pattern").write_bytes(pattern)
    service.warm(*memory())
    bystander = start(
        ["-S", *memory(), "-device", f"loader,file={tmp_path}/pattern,addr={MIB},force-raw=on"],
        service.options,
    )
    in_use, total, roomy = pages_in_use(), pool("nr"), pool("free") * 2
    options = [*service.options, "--grow-pool", "-q"]
    for seed in range(200):
        rng = random.Random(seed)
        mib = rng.choice([64, 256, 256, roomy + 16])
        staging = subprocess.Popen(
            [LAUNCHER, "warm", *options, QEMU, *memory(mib=mib)], stderr=subprocess.DEVNULL
        )
        time.sleep(rng.uniform(0, 0.01))
        guest = spawn(["-S", *memory(mib=mib)], options)
        time.sleep(rng.uniform(0, 0.015))
        if rng.random() < 0.5:
            service.stop("kill")
            assert guest.has_started(), (seed, guest.stderr())
            assert mapped_pages(guest.pid) == mib // 2, seed
            staging.wait()
            service.start()
        guest.stop()
        staging.wait()
        eventually(
            lambda: (service.run("drain").returncode, pages_in_use(), pool("nr"), pool("resv")),
            (0, in_use, total, 0),
        )
    bystander.qmp("pmemsave", val=MIB, size=MIB, filename=str(tmp_path / "dump"))
    assert (tmp_path / "dump").read_bytes() == pattern


def test_a_short_soak():
    subprocess.run(
        [sys.executable, PROJECT / "tools/soak.py", LAUNCHER, "--launches", "60"], check=True
    )
