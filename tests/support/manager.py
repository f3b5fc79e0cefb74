"""Stands in for systemd's notification socket and descriptor store, so that a test can stall it."""
import os
import socket
import sys
import threading

# Moves the descriptors to 3, 4, ... as sd_listen_fds expects them.
PASS_ON = """import fcntl, os, sys
fds = [fcntl.fcntl(int(fd), fcntl.F_DUPFD_CLOEXEC, 500) for fd in sys.argv[1].split()]
os.closerange(3, 500)
for number, fd in enumerate(fds, 3):
    os.dup2(fd, number)
os.environ.update(LISTEN_PID=str(os.getpid()), LISTEN_FDS=str(len(fds)))
os.execvp(sys.argv[2], sys.argv[2:])"""


class Manager:
    def __init__(self, service):
        self.service = service
        self.stored = []  # names and descriptors
        self.is_ready = False
        self.turn = threading.Lock()  # whoever holds it keeps every message waiting
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.socket.bind(f"{service.folder.name}/notify")
        service.env["NOTIFY_SOCKET"] = self.socket.getsockname()
        self.thread = threading.Thread(target=self.listen)
        self.thread.start()

    def listen(self):
        while (message := socket.recv_fds(self.socket, 4096, 16))[0]:
            with self.turn:
                self.act(
                    dict(line.split("=", 1) for line in message[0].decode().split("\n")), message[1]
                )

    def act(self, fields, fds):
        self.is_ready |= "READY" in fields
        if "FDSTOREREMOVE" in fields:
            fds += [fd for name, fd in self.stored if name == fields["FDNAME"]]
            self.stored = [each for each in self.stored if each[1] not in fds]
        for fd in fds:
            if "FDSTORE" in fields and not any(
                os.path.sameopenfile(fd, old) for _, old in self.stored
            ):
                self.stored.append((fields["FDNAME"], fd))
            else:
                os.close(fd)

    def settle(self):
        """Returns once all that has been sent is acted on."""
        ours, theirs = os.pipe()
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
            sender.connect(self.socket.getsockname())
            socket.send_fds(sender, [b"BARRIER=1"], [theirs])
        os.close(theirs)
        os.read(ours, 1)
        os.close(ours)

    def inodes(self):
        with self.turn:
            return {os.fstat(fd).st_ino for _, fd in self.stored}

    def restart(self, how="terminate"):
        self.service.stop(how)
        self.settle()
        stored = self.stored[::-1]  # systemd promises no order
        self.service.passed = [fd for _, fd in stored]
        self.service.env["LISTEN_FDNAMES"] = ":".join(name for name, _ in stored)
        numbers = " ".join(map(str, self.service.passed))
        self.service.prefix = [sys.executable, "-c", PASS_ON, numbers]
        self.service.start()

    def close(self):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
            sender.sendto(b"", self.socket.getsockname())
        self.thread.join()
        self.socket.close()
        for _, fd in self.stored:
            os.close(fd)
