"""Hostile places to start a guest in, and a QEMU that can be watched there."""
import contextlib
import errno
import itertools
import os
import resource
import signal
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Callable

import pytest
import seccomp
from harness import LAUNCHER, Guest, compiled, eventually, proc, copy_programs

SERIAL = itertools.count()
SECCOMP_ACTIONS = {
    "EPERM": seccomp.ERRNO(errno.EPERM),
    "ENOSYS": seccomp.ERRNO(errno.ENOSYS),
    "kill": seccomp.KILL_PROCESS,
}


@dataclass
class Place:
    """`prefix` goes in front of the command, and `enter` runs in its process before that."""

    prefix: list = field(default_factory=list)
    enter: Callable | None = None
    launcher: str = LAUNCHER


class Confined(Guest):
    """A guest in a place. It must not daemonize: its thread ids may be another namespace's."""

    def __init__(self, place, args, options=(), **more):
        front = [] if options is None else [place.launcher, *map(str, options)]
        super().__init__(args, None, [*place.prefix, *front], preexec_fn=place.enter, **more)

    def has_started(self):
        if self.started is None:
            try:
                self.started = bool(self.lines.readline()) and self.qmp("qmp_capabilities") == {}
            except (ConnectionError, EOFError):
                self.started = False
        return self.started

    def stop(self):
        if self.socket.fileno() < 0:
            return
        # In a PID namespace QEMU is a child of `unshare`, which then waits for it to be gone.
        if proc(self.pid, "comm") == "unshare\n":
            for child in proc(self.pid, f"task/{self.pid}/children").split():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(int(child), signal.SIGKILL)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(20)
        super().stop()


def rlimit(name, value, place=None):
    place = place or Place()
    limit = getattr(resource, f"RLIMIT_{name}")
    return Place(place.prefix, lambda: resource.setrlimit(limit, (value, value)), place.launcher)


def unprivileged(public):
    """A user that has no other process."""
    # Below systemd's range for containers, whose users get no journal of their own.
    user = 200_000 + os.getpid() % 300 * 1000 + next(SERIAL) % 1000
    prefix = ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"]
    return Place(prefix, launcher=copy_programs(public))


def without_sys_admin():
    return Place(["setpriv", "--bounding-set=-sys_admin", "--inh-caps=-sys_admin"])


# What the seccomp profiles of pods deny, of the calls that the launcher has a use for.
POD_PROFILES = {"kubevirt": ["move_pages", "migrate_pages", "process_madvise", "kcmp"]}
POD_PROFILES["containerd"] = [
    *POD_PROFILES["kubevirt"],
    *("mbind", "set_mempolicy", "get_mempolicy", "pidfd_getfd"),
]


def filter_denying(action, *calls):
    """A seccomp filter. "fork" stands for every way to make a process, but not a thread."""
    rules = seccomp.SyscallFilter(seccomp.ALLOW)
    for call in calls:
        rules.add_rule(SECCOMP_ACTIONS[action], call)
    if "fork" in calls:
        clone_thread = 0x10000
        is_process = seccomp.Arg(0, seccomp.MASKED_EQ, clone_thread, 0)
        rules.add_rule(SECCOMP_ACTIONS[action], "clone", is_process)
        rules.add_rule(SECCOMP_ACTIONS[action], "vfork")
        rules.add_rule(SECCOMP_ACTIONS["ENOSYS"], "clone3")  # a filter cannot read its flags
    return rules


def denying(action, *calls):
    return Place(enter=filter_denying(action, *calls).load)


def filter_files(**denied):
    """For a lab, where `/with-filter /NAME COMMAND` then has those calls fail with EPERM."""
    with tempfile.TemporaryDirectory() as folder:
        for name, calls in denied.items():
            with open(f"{folder}/{name}", "wb") as file:
                filter_denying("EPERM", *calls).export_bpf(file)
        filters = {f"/{file.name}": file.read_bytes() for file in Path(folder).iterdir()}
    return {"/with-filter": compiled("with_filter.c"), **filters}


def after_mounting(script, *namespaces):
    """A mount namespace in which `script` has run."""
    return Place(["unshare", "--mount", *namespaces, "sh", "-ec", f'{script}; exec "$@"', "sh"])


def masked(path):
    """As container runtimes do it: an empty folder over a folder, /dev/null over a file."""
    source = "-t tmpfs -o ro none" if os.path.isdir(path) else "--bind /dev/null"
    return after_mounting(f"mount {source} {path}")


def pid_namespace(own_proc):
    return Place(["unshare", "--pid", "--fork", "--kill-child", *["--mount-proc"] * own_proc])


def cgroup_home(controller):
    """Where a new cgroup gets `controller`, and whether that is v2. None asks for any v2 cgroup."""
    members = [line.split(":", 2) for line in proc("self", "cgroup").splitlines()]
    for line in proc("self", "mounts").splitlines():
        _, point, kind, options = line.split()[:4]
        for _, controllers, path in members:
            own = Path(point + path)
            if kind == "cgroup":
                if controller in options.split(",") and controller in controllers.split(","):
                    return own, False
            elif kind == "cgroup2" and not controllers:
                # Only a cgroup without processes can pass controllers on, so look upwards.
                for folder in (own, *own.parents):
                    passed_on = folder / "cgroup.subtree_control"
                    if passed_on.exists() and controller in [None, *passed_on.read_text().split()]:
                        return folder, True
    return pytest.skip(f"no cgroup can be made with {controller or 'version 2'}")


class Cgroup:
    """A new cgroup, which lasts for a `with` block."""

    def __init__(self, controller, limit=None):
        home, version2 = cgroup_home(controller)
        self.folder = home / f"prealloc-test-{os.getpid()}-{next(SERIAL)}"
        self.folder.mkdir()
        self.procs = self.folder / "cgroup.procs"
        self.place = Place(enter=lambda: self.procs.write_text("0"))
        name = "limit_in_bytes" if controller == "memory" and not version2 else "max"
        self.limit_file = self.folder / f"{controller}.{name}"
        if limit is not None:
            self.set_limit(limit)

    def set_limit(self, limit):
        self.limit_file.write_text(str(limit))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        eventually(self.remove)

    def kill(self):
        """Kills all that is in it, as a service manager does. Returns whether it was empty."""
        members = self.procs.read_text().split()
        for stop_then_kill in (signal.SIGSTOP, signal.SIGKILL):  # so that none outlives another
            for pid in members:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(int(pid), stop_then_kill)
        return not members

    def remove(self):
        with contextlib.suppress(OSError):
            self.folder.rmdir()
        return not self.folder.exists()
